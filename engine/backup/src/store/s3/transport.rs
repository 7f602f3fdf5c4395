//! HTTP requests that time out when they stand still, however long they take in all.
//!
//! `reqwest` can do that for a download. Its timer for an upload runs until the answer comes, so here the
//! body is handed over in pieces, and each piece that the connection lets go of counts as progress.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions, PutPayload};
use tokio::sync::Notify;

use crate::error::with_root;

/// It also covers the time for which the system's buffers still drain after the last piece.
const PATIENCE: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let given = options.get_config_value(&ClientConfigKey::ReadTimeout);
        let patience =
            given.and_then(|text| humantime::parse_duration(&text).ok()).unwrap_or(PATIENCE);
        let connect =
            |limit| ReqwestConnector {}.connect(&options.clone().with_read_timeout(limit));
        // Longer than any upload, as the option cannot be taken away again.
        let (downloads, uploads) = (connect(patience)?, connect(Duration::from_secs(24 * 3600))?);
        Ok(HttpClient::new(Service { downloads, uploads, patience }))
    }
}

#[derive(Debug)]
struct Service {
    downloads: HttpClient,
    uploads: HttpClient,
    patience: Duration,
}

struct Piece {
    bytes: Bytes,
    progress: Arc<Notify>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.progress.notify_one();
    }
}

impl Service {
    async fn upload(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let ((head, body), progress) = (request.into_parts(), Arc::new(Notify::new()));
        let parts: Vec<Bytes> = HttpResponseBody::new(body).bytes_stream().try_collect().await?;
        let pieces = parts
            .iter()
            .flat_map(|part| part.chunks(PIECE_BYTES).map(|piece| part.slice_ref(piece)));
        let pieces =
            pieces.map(|bytes| Bytes::from_owner(Piece { bytes, progress: Arc::clone(&progress) }));
        let len = parts.iter().map(Bytes::len).sum::<usize>();
        let mut request = HttpRequest::from_parts(head, PutPayload::from_iter(pieces).into());
        request.headers_mut().insert("content-length", len.into());
        let mut exchange = pin!(async {
            let (head, body) = self.uploads.execute(request).await?.into_parts();
            Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
        });
        loop {
            tokio::select! {
                biased;
                answer = &mut exchange => return answer,
                () = progress.notified() => {}
                () = tokio::time::sleep(self.patience) => {
                    let reason = format!("the upload has made no progress for {:?}", self.patience);
                    return Err(HttpError::new(HttpErrorKind::Timeout, io::Error::other(reason)));
                }
            }
        }
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let asks_for_keys = request.uri().path() == "/latest/api/token";
        let answer = match request.body().content_length() {
            0 => self.downloads.execute(request).await,
            _ => self.upload(request).await,
        };
        // Trying these again for minutes would only hide their cause.
        answer.map_err(|error| {
            let advice = if mentions(&error, "invalid peer certificate") {
                "the server's certificate is not trusted; if it has an authority of its own, name that file in AWS_CA_BUNDLE"
            } else if asks_for_keys {
                "no credentials are given, and the cloud's metadata service does not answer; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            } else {
                tracing::debug!(%error, "a request to S3 has failed");
                return error;
            };
            HttpError::new(HttpErrorKind::Unknown, io::Error::other(format!("{advice} ({})", with_root(&error))))
        })
    }
}

/// Whether `error` or one of its causes says `words`. The TLS crates' own types are not in reach.
pub(super) fn mentions(error: &dyn std::error::Error, words: &str) -> bool {
    std::iter::successors(Some(error), |error| error.source())
        .any(|error| error.to_string().contains(words))
}
