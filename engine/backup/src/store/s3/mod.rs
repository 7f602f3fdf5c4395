//! From settings to a client for S3.

mod profile;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use self::transport::Transport;
use crate::error::{Error, Result};

/// How long a request that fails is tried again. A signature holds for five minutes.
const RETRY_TIME: Duration = Duration::from_secs(3 * 60);
/// The settings that AWS's own tools have, and `object_store` lacks.
const OWN_SETTINGS: [&str; 5] =
    ["ca_bundle", "config_file", "max_attempts", "profile", "shared_credentials_file"];

fn own_name(name: &str) -> &str {
    name.strip_prefix("aws_").unwrap_or(name)
}

pub(crate) fn is_setting(name: &str) -> bool {
    OWN_SETTINGS.contains(&own_name(name)) || name.parse::<AmazonS3ConfigKey>().is_ok()
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the settings for S3 are bad: {cause}"))
}

/// Names and values. A later one counts over an earlier.
struct Settings(Vec<(String, String)>);

impl Settings {
    fn get(&self, wanted: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(name, _)| own_name(name) == wanted);
        found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }
}

pub(crate) fn connect(
    bucket: &str,
    settings: Vec<(String, String)>,
) -> Result<Arc<dyn ObjectStore>> {
    let given = Settings(settings);
    let settings = Settings([profile::read(&given)?, given.0].concat());
    let mut options = ClientOptions::new().with_timeout_disabled();
    #[allow(deprecated, reason = "the post-quantum provider takes minutes to compile")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if the program has chosen a provider itself.
    _ = provider.install_default();
    if let Some(path) = settings.get("ca_bundle") {
        let only_these = options.with_no_system_certificates(true);
        options =
            read_bundle(path)?.into_iter().fold(only_these, ClientOptions::with_root_certificate);
    }
    let max_retries = match settings.get("max_attempts").map(str::parse::<usize>) {
        None => usize::MAX,
        Some(Ok(attempts @ 1..)) => attempts - 1,
        Some(_) => return Err(invalid("AWS_MAX_ATTEMPTS must be a number, 1 or more")),
    };
    let retry = RetryConfig { max_retries, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
    for (name, value) in
        settings.0.iter().filter(|(name, _)| !OWN_SETTINGS.contains(&own_name(name)))
    {
        // The client would panic at its first request.
        if value.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "the setting {name} has a line end or another control character"
            )));
        }
        builder = builder.with_config(name.parse().map_err(invalid)?, value);
    }
    // Only a role is fetched over TLS if the endpoint has none.
    if !check_address(&builder, bucket)? && settings.get("role_arn").is_none() {
        builder = builder
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::NoSystemCertificates), "true");
    }
    let built = builder.with_bucket_name(bucket).with_http_connector(Transport).build();
    Ok(Arc::new(built.map_err(|cause| match transport::mentions(&cause, "No CA certificates") {
        true => Error::invalid(
            "this system has no root certificates, so no server can be trusted; install the package ca-certificates, or name a file of them in AWS_CA_BUNDLE",
        ),
        false => invalid(crate::error::with_root(&cause)),
    })?))
}

fn read_bundle(path: &str) -> Result<Vec<Certificate>> {
    let bad =
        |cause: &dyn std::fmt::Display| invalid(format!("AWS_CA_BUNDLE names {path}: {cause}"));
    let text = std::fs::read_to_string(path).map_err(|cause| bad(&cause))?;
    match Certificate::from_pem_bundle(text.trim_start_matches('\u{FEFF}').as_bytes()) {
        Ok(certificates) if certificates.is_empty() => {
            Err(bad(&"it holds no certificate in PEM form"))
        }
        certificates => certificates.map_err(|cause| bad(&cause)),
    }
}

/// The client panics at an address that is no URL, and gives no cause when it refuses plain HTTP.
/// Returns whether the address has TLS.
fn check_address(builder: &AmazonS3Builder, bucket: &str) -> Result<bool> {
    let setting = |key| builder.get_config_value(&key);
    let is_plain = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    if !is_plain(bucket) || !is_plain(&setting(AmazonS3ConfigKey::Region).unwrap_or_default()) {
        return Err(Error::invalid(
            "a bucket and a region have only letters, digits, '-', '_' and '.'",
        ));
    }
    let Some(endpoint) =
        setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint))
    else {
        return Ok(true);
    };
    let url =
        Url::parse(&endpoint).ok().filter(|_| endpoint.bytes().all(|byte| byte.is_ascii_graphic()));
    let allow_http = setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
    match url.as_ref().map(Url::scheme) {
        Some("http") if allow_http.is_none_or(|allows| allows == "false") => Err(Error::invalid(
            "the endpoint has no TLS; to use it all the same, set AWS_ALLOW_HTTP or allow_http to true",
        )),
        Some(scheme @ ("http" | "https")) => Ok(scheme == "https"),
        _ => Err(Error::invalid("the endpoint must be a URL, as in https://host:9000")),
    }
}
