//! Reads an encryption key from a file or an environment variable. No message shows any of it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use encoding_rs::UTF_8;
use zeroize::Zeroizing;

const KEY_BYTES: usize = 32;
/// Buffers have this much room from the start, since one that grows leaves a copy behind.
const FILE_BYTES_MAX: usize = 4096;
const FORMS: &str =
    "a key is 32 random bytes, as 64 hex digits or in base64, and `openssl rand -hex 32` makes one";

pub type Key = Zeroizing<[u8; KEY_BYTES]>;

/// By reference, since a copy would not be zeroed.
pub fn bytes(key: &Key) -> &[u8; KEY_BYTES] {
    key
}

/// The key in `file`, or else the one in `variable`, if that is set.
pub fn read(file: Option<&Path>, variable: &str) -> Result<Option<Key>> {
    let (source, parsed) = match (file, std::env::var_os(variable)) {
        (Some(file), _) => (file.display().to_string(), parse_file(&read_file(file, variable)?)),
        (None, Some(text)) => {
            (variable.to_owned(), parse_text(&Zeroizing::new(text.into_encoded_bytes())))
        }
        (None, None) => return Ok(None),
    };
    parsed.map(Some).map_err(|reason| anyhow!("{source} holds no key: {reason}; {FORMS}"))
}

fn read_file(path: &Path, variable: &str) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * FILE_BYTES_MAX));
    match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX as u64).read_to_end(&mut bytes))
    {
        Ok(_) => Ok(bytes),
        Err(_) if parse_text(path.as_os_str().as_encoded_bytes()).is_ok() => bail!(
            "a key was given in place of its file; others can see a command line, so put it into a file or {variable}"
        ),
        Err(error) => bail!("cannot read the key file {}: {error}", path.display()),
    }
}

fn parse_file(bytes: &[u8]) -> Result<Key, String> {
    if bytes.len() == FILE_BYTES_MAX {
        return Err("it is far too long".to_owned());
    }
    // This follows a byte-order mark.
    let mut decoder = UTF_8.new_decoder();
    let mut text = Zeroizing::new(String::with_capacity(4 * FILE_BYTES_MAX));
    let (_, _, is_malformed) = decoder.decode_to_string(bytes, &mut text, true);
    let is_text =
        !is_malformed && text.chars().all(|char| !char.is_control() || char.is_whitespace());
    // Random bytes may begin like a byte-order mark, and are all but never printable UTF-8.
    let is_password = is_text && (decoder.encoding() == UTF_8 || text.is_ascii());
    if bytes.len() == KEY_BYTES && !is_password {
        let mut key = Key::default();
        key.copy_from_slice(bytes);
        return Ok(key);
    }
    match is_text {
        true => parse_text(text.as_bytes()),
        false if bytes.iter().filter(|byte| **byte == 0).count() == bytes.len().div_ceil(2) => {
            Err("it looks like UTF-16 without a byte-order mark, so save it as UTF-8".to_owned())
        }
        false => {
            Err(format!("it is not text, and has {} bytes instead of {KEY_BYTES}", bytes.len()))
        }
    }
}

fn parse_text(text: &[u8]) -> Result<Key, String> {
    let text = str::from_utf8(text).map_err(|_| "it is not UTF-8")?.trim();
    let mut key = Key::default();
    if text.is_empty() {
        return Err("it is empty".to_owned());
    }
    if text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let decoded = hex::decode_to_slice(text, &mut *key);
        return decoded.map(|()| key).map_err(|_| format!("it has {} hex digits", text.len()));
    }
    match STANDARD_PAD_INDIFFERENT.decode_slice(text, &mut *key) {
        Ok(KEY_BYTES) => Ok(key),
        _ if text.contains(['\n', '\r']) => Err("it has more than one line".to_owned()),
        _ if text.contains(['"', '\'']) => Err("it has quotes".to_owned()),
        _ if text.contains(char::is_whitespace) => Err("it has a space inside".to_owned()),
        _ => Err("it is neither hex digits nor the base64 of 32 bytes".to_owned()),
    }
}
