//! The client for S3, against servers on this machine that misbehave.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use ebbdb_backup::{Error, Location, Result};

use crate::support::*;

const NO_OBJECTS: &str = "<ListBucketResult></ListBucketResult>";

/// Gives the port. `answer` gets the head of each request, and the connection.
fn serve(mut answer: impl FnMut(String, &mut BufReader<TcpStream>) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
            let lines = (&mut stream)
                .lines()
                .map_while(std::io::Result::ok)
                .take_while(|line| !line.is_empty());
            answer(Vec::from_iter(lines).join("\n"), &mut stream);
        }
    });
    port
}

fn reply(stream: &mut BufReader<TcpStream>, status: u16, body: &str) {
    let len = body.len();
    _ = write!(
        stream.get_mut(),
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {len}\r\n\r\n{body}"
    );
}

fn location(port: u16, more: &[(&str, &str)]) -> Result<Location> {
    let endpoint = format!("http://127.0.0.1:{port}");
    let keys = [("access_key_id", "made-up"), ("secret_access_key", "made-up")];
    let keys = keys.into_iter().filter(|_| more.iter().all(|(name, _)| *name != "profile"));
    let settings = [("endpoint", &*endpoint), ("allow_http", "true")].into_iter().chain(keys);
    Location::from_url_with("s3://bucket", settings.chain(more.iter().copied()))
}

/// Paused time skips the pauses. The client limits their sum by the real clock, so that is not seen here.
#[tokio::test(start_paused = true)]
async fn retries_are_not_ended_by_their_number_unless_that_is_set() {
    for (settings, succeeds) in [(&[][..], true), (&[("max_attempts", "3")], false)] {
        let mut failures = 0..20;
        let port =
            serve(move |_, stream| reply(stream, failures.next().map_or(200, |_| 503), NO_OBJECTS));
        let patient =
            [settings, &[("connect_timeout", "10 years"), ("read_timeout", "10 years")]].concat();
        let (location, (wake, sleeping)) =
            (location(port, &patient).unwrap(), mpsc::channel::<()>());
        // While this job runs, only the loop below moves the time.
        let job = tokio::task::spawn_blocking(move || sleeping.recv());
        let hurry = async {
            loop {
                tokio::time::advance(SECOND).await;
            }
        };
        tokio::select! {
            names = location.names() => assert_eq!(names.is_ok(), succeeds, "{names:?}"),
            _ = hurry => {}
        }
        drop(wake);
        job.await.unwrap().unwrap_err();
    }
}

#[tokio::test]
async fn an_upload_that_stands_still_times_out() {
    let port = serve(|head, stream| match head.split(' ').next() {
        // It reads, and never answers.
        Some("PUT") if head.contains("/chunks/") => _ = stream.read_to_end(&mut Vec::new()),
        Some("PUT") => {
            _ = stream
                .get_mut()
                .write_all(b"HTTP/1.1 200 -\r\netag: 1\r\nconnection: close\r\n\r\n")
        }
        _ if head.contains("list-type") => reply(stream, 200, NO_OBJECTS),
        _ => reply(stream, 404, ""),
    });
    let repository =
        location(port, &[("read_timeout", "1s"), ("max_attempts", "1")]).unwrap().repository("db");
    let failed = repository.unwrap().back_up(&open(options()).await).await;
    assert_fails!(failed, error @ Error::Store { .. } if error.to_string().contains("no progress for 1s"));
}

#[tokio::test]
async fn a_profile_gives_its_keys_and_region_or_is_refused_by_name() {
    let (dir, (heads, seen)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let port = serve(move |head, stream| {
        heads.send(head).unwrap();
        reply(stream, 200, NO_OBJECTS);
    });
    let [config, credentials] =
        ["config", "credentials"].map(|name| dir.path().join(name).display().to_string());
    let keys = "# Made up.\n[default]\naws_access_key_id=WRONG\n\n[night]\naws_access_key_id = NIGHT\naws_secret_access_key = a#b;c\n";
    fs::write(&config, "[profile night]\nregion = eu-north-1\ns3 =\n  addressing_style = path\n[profile sso]\nsso_session = x\n[profile bare]\nregion=x\n").unwrap();
    let with = |profile| {
        location(
            port,
            &[
                ("profile", profile),
                ("config_file", &config),
                ("shared_credentials_file", &credentials),
            ],
        )
    };
    for text in [keys.to_owned(), format!("\u{FEFF}{}", keys.replace('\n', "\r\n"))] {
        fs::write(&credentials, text).unwrap();
        with("night").unwrap().names().await.unwrap();
        let head = seen.recv().unwrap();
        assert!(head.contains("Credential=NIGHT/") && head.contains("/eu-north-1/s3/"), "{head}");
    }
    for (profile, message) in [("typo", "neither"), ("sso", "sso_session"), ("bare", "has no keys")]
    {
        assert_fails!(with(profile), Error::InvalidArgument { reason, .. } if reason.contains(message) && reason.contains("AWS_PROFILE"));
    }
}

#[test]
fn a_bundle_without_certificates_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("text"), "no certificate").unwrap();
    for name in ["text", "missing"] {
        let path = dir.path().join(name).display().to_string();
        assert_fails!(location(1, &[("ca_bundle", &path)]), Error::InvalidArgument { reason, .. } if reason.contains("AWS_CA_BUNDLE"));
    }
}
