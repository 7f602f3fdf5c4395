//! A key-value service over HTTP that stops cleanly on SIGTERM or Ctrl-C.
//!
//! With `--features metrics` it serves them at `/metrics`.
//!
//! ```sh
//! cargo run --example service -- data 3000    # the directory and the port
//! curl -X PUT -d Ada localhost:3000/kv/user/1
//! curl localhost:3000/kv/user/1
//! curl localhost:3000/keys/user/
//! curl -X DELETE localhost:3000/kv/user/1
//! curl localhost:3000/ready
//! ```

use std::{env, error::Error, io, net::Ipv4Addr, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing,
};
use ebbdb::{Db, Health};
use futures_util::TryStreamExt;
use tokio::{net::TcpListener, signal, sync::oneshot, time::timeout};

// Keep their sum below the time that your supervisor allows between SIGTERM and SIGKILL.
const REQUEST_GRACE: Duration = Duration::from_secs(5);
const COMPACTION_GRACE: Duration = Duration::from_secs(3);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let directory = arguments.next().ok_or("usage: service DIRECTORY [PORT]")?;
    let port = arguments.next().map_or(Ok(3000), |port| port.to_string_lossy().parse())?;

    let stop_requested = listen_for_stop()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    // The recorder comes first, so that it gets the metrics' descriptions.
    #[cfg(feature = "metrics")]
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    let db = Db::open(directory).await?;
    tokio::spawn(log_failures(db.clone()));
    println!("listening on {}", listener.local_addr()?);

    let app = routes(db.clone());
    #[cfg(feature = "metrics")]
    let app = app.route("/metrics", routing::get(async move || recorder.render()));
    let (stop_accepting, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());
    stop_requested.await;

    // 1. Stop accepting connections.
    drop(stop_accepting);
    println!("stopping");
    // 2. Let the requests under way finish, but do not wait for ever on a slow client.
    let served = timeout(REQUEST_GRACE, server).await;
    // 3. Close. Every write that was answered with success is kept. It does not matter that a
    //    straggler still holds the database or an iterator: it gets `Error::Closed`.
    db.close_within(COMPACTION_GRACE).await?;

    match served {
        Ok(outcome) => outcome??,
        Err(_) => eprintln!("some requests were cut off"),
    }
    println!("closed");
    Ok(())
}

/// Installs the handlers now, not on first poll, so that no signal can come too early.
#[cfg(unix)]
fn listen_for_stop() -> io::Result<impl Future<Output = ()>> {
    use signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn listen_for_stop() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

fn routes(db: Db) -> Router {
    Router::new()
        .route("/kv/{*key}", routing::get(get).put(put).delete(delete))
        .route("/ready", routing::get(ready))
        .route("/keys/", routing::get(|db| list(db, Path(String::new()))))
        .route("/keys/{*prefix}", routing::get(list))
        .with_state(db)
}

/// Tells of a failure when it happens, and not when the next request meets it.
async fn log_failures(db: Db) {
    loop {
        let changed = db.health_changed();
        match db.health() {
            Health::Failed { cause, .. } => eprintln!("the database has failed: {cause}"),
            Health::Closed => return,
            _ => {}
        }
        changed.await;
    }
}

/// A readiness probe. An unready service gets no writes that could find the cause gone, so this looks.
async fn ready(State(db): State<Db>) -> Result<&'static str, (StatusCode, String)> {
    match db.health() {
        Health::Working | Health::Stalled { .. } | Health::Degraded { .. } => Ok(()),
        _ => db.resume().await,
    }
    .map(|()| "ready")
    .map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))
}

async fn get(State(db): State<Db>, Path(key): Path<String>) -> Result<Response, Failure> {
    Ok(db.get(key).await?.ok_or(StatusCode::NOT_FOUND).into_response())
}

async fn put(
    State(db): State<Db>,
    Path(key): Path<String>,
    value: Bytes,
) -> Result<StatusCode, Failure> {
    db.put(key, value).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn delete(State(db): State<Db>, Path(key): Path<String>) -> Result<StatusCode, Failure> {
    db.delete(key).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sends one key a line, as fast as the client reads. An error breaks the connection, so a
/// listing that is cut short does not look complete.
async fn list(State(db): State<Db>, Path(prefix): Path<String>) -> Body {
    Body::from_stream(db.prefix(prefix).keys().map_ok(|key| format!("{}\n", key.escape_ascii())))
}

struct Failure(ebbdb::Error);

impl From<ebbdb::Error> for Failure {
    fn from(error: ebbdb::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0 {
            ebbdb::Error::Closed => StatusCode::SERVICE_UNAVAILABLE,
            _ if self.0.io_kind() == Some(io::ErrorKind::StorageFull) => {
                StatusCode::INSUFFICIENT_STORAGE
            }
            ebbdb::Error::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.to_string()).into_response()
    }
}
