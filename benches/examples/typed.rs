//! Measures typed keyspaces on the records of a package registry, with each codec, beside the same work
//! done by hand on a plain keyspace.
//!
//! ```sh
//! cargo run --release -p ebbdb-bench --example typed -- DIR Packages
//! ```

use std::collections::HashMap;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ebbdb::Db;
use ebbdb_typed::{Codec, Index, Json, MessagePack, Postcard, Schema};
use serde::{Deserialize, Serialize};

const ROUNDS: usize = 7;

#[derive(Serialize, Deserialize)]
struct Package {
    version: String,
    section: String,
    maintainer: String,
    architecture: String,
    description: String,
    homepage: Option<String>,
    source: Option<String>,
    depends: Vec<String>,
    tags: Vec<String>,
    filename: String,
    sha256: String,
    size: u64,
    installed_size: u64,
}

type Packages = [(String, Package)];
/// Nanoseconds for a first put, for a second, and for a get; then the bytes on disk.
type Figures = [f64; 4];

/// Reads one of Debian's `Packages` files, in a fixed random order.
fn parse(text: &str) -> Vec<(String, Package)> {
    let package = |stanza: &str| {
        let fields =
            HashMap::<_, _>::from_iter(stanza.lines().filter_map(|line| line.split_once(": ")));
        let optional = |name| fields.get(name).map(|text| text.to_string());
        let text = |name| optional(name).unwrap_or_default();
        let list = |name| text(name).split_terminator(", ").map(String::from).collect();
        let package = Package {
            version: text("Version"),
            section: text("Section"),
            maintainer: text("Maintainer"),
            architecture: text("Architecture"),
            description: text("Description"),
            homepage: optional("Homepage"),
            source: optional("Source"),
            depends: list("Depends"),
            tags: list("Tag"),
            filename: text("Filename"),
            sha256: text("SHA256"),
            size: text("Size").parse().ok()?,
            installed_size: text("Installed-Size").parse().unwrap_or(0),
        };
        Some((format!("{} {}", optional("Package")?, package.version), package))
    };
    let mut packages = Vec::from_iter(text.split("\n\n").filter_map(package));
    fastrand::Rng::with_seed(0).shuffle(&mut packages);
    packages
}

/// Takes the expressions for a put and for a get. As closures, they would keep the future from being `Send`.
macro_rules! measure {
    ($db:ident, $raw:expr, $packages:ident, |$name:ident, $package:ident| $put:expr, $get:expr) => {{
        let mut figures = [0.0; 4];
        let each = |since: Instant| since.elapsed().as_nanos() as f64 / $packages.len() as f64;
        for figure in &mut figures[..2] {
            let started = Instant::now();
            for ($name, $package) in $packages {
                $put;
            }
            *figure = each(started);
            $raw.compact_range(..).await?;
        }
        // The first pass fills the cache.
        for _ in 0..2 {
            let started = Instant::now();
            for ($name, $package) in $packages {
                let found: Package = black_box($get);
                ensure!(found.size == $package.size);
            }
            figures[2] = each(started);
        }
        figures[3] = $db.stats().levels.iter().map(|level| level.bytes as f64).sum();
        $db.close().await?;
        Ok(figures)
    }};
}

async fn by_hand(path: &Path, packages: &Packages) -> Result<Figures> {
    let db = Db::open(path).await?;
    let raw = db.keyspace("packages").await?;
    measure!(
        db,
        raw,
        packages,
        |name, package| raw
            .put(name, Postcard::encode(package).map_err(anyhow::Error::msg)?)
            .await?,
        Postcard::decode(&raw.get(name).await?.context("it is gone")?)
            .map_err(anyhow::Error::msg)?
    )
}

async fn typed<C: Codec<Package>>(
    path: &Path,
    packages: &Packages,
    is_indexed: bool,
) -> Result<Figures> {
    let (db, mut schema) = (Db::open(path).await?, Schema::<String, Package, C>::new("packages"));
    if is_indexed {
        schema =
            schema.index(&Index::unique("file", |package: &Package| [package.filename.clone()]));
        schema =
            schema.index(&Index::new("section", |package: &Package| [package.section.clone()]));
    }
    let all = schema.open(&db).await?;
    measure!(
        db,
        all.raw(),
        packages,
        |name, package| all.put(name, package).await?,
        all.get(name).await?.context("it is gone")?
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, parent, file] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: typed DIR Packages");
    };
    let (scratch, packages) =
        (tempfile::tempdir_in(parent)?, parse(&std::fs::read_to_string(file)?));
    // On a worker thread, as in a service.
    tokio::spawn(async move { report(&scratch.path().join("db"), &packages).await }).await?
}

async fn report(path: &Path, packages: &Packages) -> Result<()> {
    let names = ["postcard by hand", "Postcard", "MessagePack", "Json", "MessagePack, 2 indexes"];
    let mut rounds = names.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (row, rounds) in rounds.iter_mut().enumerate() {
            rounds.push(match row {
                0 => by_hand(path, packages).await?,
                1 => typed::<Postcard>(path, packages, false).await?,
                2 => typed::<MessagePack>(path, packages, false).await?,
                3 => typed::<Json>(path, packages, false).await?,
                _ => typed::<MessagePack>(path, packages, true).await?,
            });
            Db::destroy(path).await?;
        }
    }
    println!("{} records; medians of {ROUNDS}", packages.len());
    for (name, mut rounds) in names.into_iter().zip(rounds) {
        let [first, second, get, bytes] = std::array::from_fn(|at| {
            rounds.sort_by(|a, b| a[at].total_cmp(&b[at]));
            rounds[ROUNDS / 2][at]
        });
        println!(
            "{name:24} put {first:6.0} ns, again {second:6.0} ns, get {get:5.0} ns, {:.1} MB",
            bytes / 1e6
        );
    }
    Ok(())
}
