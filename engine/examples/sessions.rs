//! A session store for axum. Sessions expire by themselves, so nothing has to sweep them.
//!
//! ```sh
//! cargo run --example sessions -- data 3000    # the directory and the port
//! curl -b jar -c jar localhost:3000/visit      # counts this session's visits
//! curl -b jar -c jar localhost:3000/logout
//! ```

use std::time::SystemTime;
use std::{env, error::Error, net::Ipv4Addr};

use async_trait::async_trait;
use axum::{Router, http::StatusCode, routing};
use ebbdb::{Db, Keyspace};
use tokio::net::TcpListener;
use tower_sessions::session::{Id, Record};
use tower_sessions::session_store::{self, SessionStore};
use tower_sessions::{Expiry, Session, SessionManagerLayer};

/// Keeps a session's data as its value, and its expiry as that value's deadline.
#[derive(Clone, Debug)]
struct Store(Keyspace);

fn backend(error: ebbdb::Error) -> session_store::Error {
    session_store::Error::Backend(error.to_string())
}

fn encode(record: &Record) -> session_store::Result<(Vec<u8>, SystemTime)> {
    let data = serde_json::to_vec(&record.data);
    Ok((
        data.map_err(|error| session_store::Error::Encode(error.to_string()))?,
        record.expiry_date.into(),
    ))
}

#[async_trait]
impl SessionStore for Store {
    async fn create(&self, record: &mut Record) -> session_store::Result<()> {
        let (data, deadline) = encode(record)?;
        loop {
            let claim = self.0.compare_and_swap_with_expiry(
                record.id.to_string(),
                None,
                Some(&data),
                deadline,
            );
            if claim.await.map_err(backend)? {
                return Ok(());
            }
            record.id = Id::default();
        }
    }

    async fn save(&self, record: &Record) -> session_store::Result<()> {
        let ((data, deadline), key) = (encode(record)?, &record.id.to_string());
        let data = &data;
        let save = |txn: ebbdb::Transaction| async move {
            match txn.get(key).await? {
                // It has expired, or another request has logged out meanwhile.
                None => Ok(()),
                // Most requests only extend the session, and then a large one is not written again.
                Some(stored) if stored == data => txn.set_expiry(key, deadline).await.map(drop),
                Some(_) => txn.put_with_expiry(key, data, deadline).await,
            }
        };
        self.0.transact(save).await.map_err(backend)
    }

    async fn load(&self, id: &Id) -> session_store::Result<Option<Record>> {
        let found = self.0.get_with_deadline(id.to_string()).await.map_err(backend)?;
        let Some((data, Some(deadline))) = found else { return Ok(None) };
        let data = serde_json::from_slice(&data)
            .map_err(|error| session_store::Error::Decode(error.to_string()))?;
        Ok(Some(Record { id: *id, data, expiry_date: deadline.into() }))
    }

    async fn delete(&self, id: &Id) -> session_store::Result<()> {
        self.0.delete(id.to_string()).await.map_err(backend)
    }
}

async fn visit(session: Session) -> Result<String, StatusCode> {
    let failed = |_| StatusCode::INTERNAL_SERVER_ERROR;
    let visits = session.get::<u64>("visits").await.map_err(failed)?.unwrap_or(0) + 1;
    session.insert("visits", visits).await.map_err(failed)?;
    Ok(format!("{visits}\n"))
}

async fn logout(session: Session) -> StatusCode {
    session.flush().await.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::NO_CONTENT)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let directory = arguments.next().ok_or("usage: sessions DIRECTORY [PORT]")?;
    let port = arguments.next().map_or(Ok(3000), |port| port.to_string_lossy().parse())?;
    let db = Db::open(directory).await?;
    let sessions = SessionManagerLayer::new(Store(db.keyspace("sessions").await?))
        .with_expiry(Expiry::OnInactivity(time::Duration::minutes(30)))
        .with_always_save(true)
        // Only because this example has no TLS.
        .with_secure(false);
    let routes =
        Router::new().route("/visit", routing::get(visit)).route("/logout", routing::get(logout));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on {}", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, routes.layer(sessions)).with_graceful_shutdown(interrupted).await?;
    Ok(db.close().await?)
}

#[cfg(test)]
#[tokio::test]
async fn a_request_that_ends_after_a_logout_does_not_revive_the_session() {
    let store = Store(Db::open_in_memory().await.unwrap().keyspace("sessions").await.unwrap());
    let expiry_date = time::OffsetDateTime::now_utc() + time::Duration::hours(1);
    let mut record = Record { id: Id::default(), data: Default::default(), expiry_date };
    store.create(&mut record).await.unwrap();
    store.delete(&record.id).await.unwrap();
    store.save(&record).await.unwrap();
    assert_eq!(store.load(&record.id).await.unwrap(), None);
}
