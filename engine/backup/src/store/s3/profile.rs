//! Reads a named profile from the two files in which AWS's tools keep them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use configparser::ini::Ini;

use super::{Settings, invalid};
use crate::error::Result;

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
/// What a profile calls a setting, and what `object_store` or this crate does.
const OTHERS: [(&str, &str); 4] = [
    ("region", "default_region"),
    ("endpoint_url", "endpoint"),
    ("ca_bundle", "ca_bundle"),
    ("max_attempts", "max_attempts"),
];
/// With one of these, the profile's keys are not those that it signs with.
const INDIRECT: [&str; 4] = ["role_arn", "credential_process", "sso_session", "sso_start_url"];

/// The settings of the profile that `given` names, if it names one.
pub(super) fn read(given: &Settings) -> Result<Vec<(String, String)>> {
    let Some(name) = given.get("profile") else { return Ok(Vec::new()) };
    let path = |setting, file| {
        let usual = || std::env::home_dir().unwrap_or_default().join(".aws").join(file);
        given.get(setting).map_or_else(usual, PathBuf::from)
    };
    let (config, credentials) =
        (path("config_file", "config"), path("shared_credentials_file", "credentials"));
    let in_config = if name == "default" { name.to_owned() } else { format!("profile {name}") };
    let sections = [section(&config, &in_config)?, section(&credentials, name)?];
    if sections.iter().all(Option::is_none) {
        let (config, credentials) = (config.display(), credentials.display());
        return Err(invalid(format!(
            "AWS_PROFILE is {name:?}, but neither {credentials} nor {config} has it"
        )));
    }
    let profile = BTreeMap::from_iter(sections.into_iter().flatten().flatten());
    let mut wanted = OTHERS.to_vec();
    // As for AWS's tools, keys in the environment count over those of a profile.
    if given.get("access_key_id").is_none() {
        let indirect = INDIRECT.into_iter().find(|key| profile.contains_key(*key));
        if indirect.is_some() || !profile.contains_key(KEYS[0]) {
            let what = indirect
                .map_or("has no keys".to_owned(), |key| format!("needs {key}, which ebbdb lacks"));
            return Err(invalid(format!(
                "the profile {name:?} in AWS_PROFILE {what}; set the variables that `aws configure export-credentials --format env` prints"
            )));
        }
        wanted.extend(KEYS.map(|key| (key, key)));
    }
    let setting =
        |(key, setting): (&str, &str)| Some((setting.to_owned(), profile.get(key)?.clone()));
    Ok(wanted.into_iter().filter_map(setting).collect())
}

fn section(path: &PathBuf, name: &str) -> Result<Option<Vec<(String, String)>>> {
    let bad = |cause: &dyn std::fmt::Display| {
        invalid(format!("AWS_PROFILE needs {}: {cause}", path.display()))
    };
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| bad(&cause))?,
    };
    let mut parser = Ini::new_cs();
    // A secret may have a # or a ; in it.
    parser.set_inline_comment_symbols(Some(&[]));
    let mut sections =
        parser.read(text.trim_start_matches('\u{FEFF}').to_owned()).map_err(|cause| bad(&cause))?;
    let entry = |(key, value): (String, Option<String>)| Some((key.to_ascii_lowercase(), value?));
    Ok(sections.remove(name).map(|entries| entries.into_iter().filter_map(entry).collect()))
}
