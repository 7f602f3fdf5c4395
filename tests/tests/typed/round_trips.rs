//! Random values of serde's whole data model come back equal, or are refused for a known reason.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::CString;
use std::net::IpAddr;

use ebbdb::Db;
use ebbdb_tests::*;
use ebbdb_typed::{Codec, CodecError, Error, Json, MessagePack, Postcard, Schema, Shape};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::assert_names;

#[derive(Debug, Serialize, Deserialize)]
enum Any {
    Nothing,
    Bool(bool),
    Signed(i8, i16, i32, i64, i128),
    Unsigned { a: u8, b: u16, c: u32, d: u64, e: u128 },
    F32(f32),
    F64(f64),
    Char(char),
    String(String),
    Bytes(CString),
    Units((), Unit),
    Option(Option<Box<Any>>),
    Options(Option<Option<u8>>),
    MaybeUnit(Option<()>),
    Newtype(Newtype),
    Pair(Pair),
    List(Vec<Any>),
    Map(BTreeMap<i64, Any>),
    MapOfPairs(BTreeMap<(u8, u8), u8>),
    Struct(Sparse),
    Tagged(Tagged),
    Adjacent(Adjacent),
    Untagged(Untagged),
    Flat(Flat),
    Json(serde_json::Value),
}

#[derive(Debug, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, Serialize, Deserialize)]
struct Newtype(Box<Any>);

#[derive(Debug, Serialize, Deserialize)]
struct Pair(IpAddr, Box<Any>);

#[derive(Debug, Serialize, Deserialize)]
struct Sparse {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    title: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Empty,
    Login { from: IpAddr, extra: Sparse },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "t", content = "c")]
enum Adjacent {
    Count(u8),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Small(u8),
    Large(u64),
    Text(String),
}

#[derive(Debug, Serialize, Deserialize)]
struct Flat {
    id: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, f64>,
}

/// Makes values, and notes which codecs cannot hold them.
struct Maker {
    rng: Rng,
    unable: BTreeSet<&'static str>,
}

impl Maker {
    fn unless(&mut self, is_able: bool, codecs: &[&'static str]) {
        self.unable.extend(codecs.iter().filter(|_| !is_able));
    }

    fn text(&mut self) -> String {
        (0..self.rng.u8(..4)).map(|_| self.rng.char(..)).collect()
    }

    fn any(&mut self, depth: u8) -> Any {
        let (bits, flip) = (self.rng.u128(..) >> self.rng.u8(..128), self.rng.bool());
        let (signed, address) =
            (if flip { bits as i128 } else { !bits as i128 }, IpAddr::from([1, 2, 3, bits as u8]));
        let special = [f64::NAN, f64::INFINITY, -0.0, f64::MIN_POSITIVE / 2.0][self.rng.usize(..4)];
        let (kind, count) = (self.rng.u8(..if depth == 0 { 19 } else { 24 }), self.rng.u8(..4));
        self.unless(!(14..19).contains(&kind), &["postcard"]);
        match kind {
            0 => Any::Nothing,
            1 => Any::Bool(flip),
            2 => Any::Signed(signed as i8, signed as i16, signed as i32, signed as i64, signed),
            3 => Any::Unsigned {
                a: bits as u8,
                b: bits as u16,
                c: bits as u32,
                d: bits as u64,
                e: bits,
            },
            4 => {
                let number = if flip { f32::from_bits(self.rng.u32(..)) } else { special as f32 };
                self.unless(number.is_finite(), &["json"]);
                Any::F32(number)
            }
            5 => {
                let number = if flip { f64::from_bits(self.rng.u64(..)) } else { special };
                self.unless(number.is_finite(), &["json"]);
                Any::F64(number)
            }
            6 => Any::Char(self.rng.char(..)),
            7 => Any::String(self.text()),
            8 => Any::Bytes(
                CString::new(Vec::from_iter((0..count).map(|_| self.rng.u8(1..)))).unwrap(),
            ),
            9 => Any::Units((), Unit),
            10 => {
                self.unless(count != 1, &["json", "messagepack"]);
                Any::Options([None, Some(None), Some(Some(0)), Some(Some(9))][usize::from(count)])
            }
            11 => {
                self.unless(!flip, &["json", "messagepack"]);
                Any::MaybeUnit(flip.then_some(()))
            }
            12 => {
                self.unless(count == 0, &["json"]);
                Any::MapOfPairs((0..count).map(|at| ((at, at), at)).collect())
            }
            13 => Any::Struct(Sparse { title: Some(self.text()) }),
            14 if flip => Any::Tagged(Tagged::Empty),
            14 => Any::Tagged(Tagged::Login { from: address, extra: Sparse { title: None } }),
            15 => Any::Adjacent(Adjacent::Count(count)),
            16 => {
                self.unless(count != 0, &["json", "messagepack"]);
                let all = [
                    Untagged::Large(1),
                    Untagged::Large(256),
                    Untagged::Small(1),
                    Untagged::Text(self.text()),
                ];
                Any::Untagged(all.into_iter().nth(count.into()).unwrap())
            }
            17 => Any::Flat(Flat { id: count, rest: [("x".to_owned(), self.rng.f64())].into() }),
            18 => Any::Json(
                serde_json::json!({ "a": [null, flip, signed as i64, self.rng.f64(), self.text()] }),
            ),
            19 => Any::Option(flip.then(|| self.any(depth - 1).into())),
            20 => Any::Newtype(Newtype(self.any(depth - 1).into())),
            21 => Any::Pair(Pair(address, self.any(depth - 1).into())),
            22 => Any::List((0..count).map(|_| self.any(depth - 1)).collect()),
            _ => Any::Map((0..count).map(|at| (i64::from(at) - 1, self.any(depth - 1))).collect()),
        }
    }
}

fn round_trips<C: Codec<Any>>() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let records = Schema::<u8, Any, C>::new("any").open(&db).await.unwrap();
        for seed in seeds(40) {
            let mut maker = Maker { rng: Rng::with_seed(seed), unable: BTreeSet::new() };
            for _ in 0..300 {
                maker.unable.clear();
                let (value, is_able) = (maker.any(3), !maker.unable.contains(C::NAME));
                match records.put(0, &value).await {
                    // As text, so that NaN equals itself and -0.0 is not 0.0.
                    Ok(()) => assert_eq!(
                        format!("{:?}", records.get(0).await),
                        format!("Ok(Some({value:?}))")
                    ),
                    Err(Error::Encode { .. }) if !is_able => {}
                    Err(error) => panic!("{value:?}: {error}"),
                }
            }
        }
    });
}

#[test]
fn in_messagepack() {
    round_trips::<MessagePack>();
}

#[test]
fn in_postcard() {
    round_trips::<Postcard>();
}

#[test]
fn in_json() {
    round_trips::<Json>();
}

#[test]
fn a_refusal_names_the_field_and_the_order_of_a_hash_map_is_none() {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Settings {
        names: HashMap<u32, HashSet<u32>>,
        limit: Option<Option<u8>>,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Contact {
        Email(String),
        Phone(String),
    }
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let all = Schema::<u8, Settings>::new("settings").open(&db).await.unwrap();
        let settings =
            Settings { names: (0..50).map(|n| (n, (0..n).collect())).collect(), limit: None };
        all.put(1, &settings).await.unwrap();
        assert_names(
            all.put(1, &Settings { limit: Some(None), ..Default::default() }).await,
            &["`limit`"],
        );
        assert_eq!(all.get(1).await.unwrap(), Some(settings));

        let contacts = Schema::<u8, Contact>::new("contacts").open(&db).await.unwrap();
        contacts.put(1, &Contact::Email("a".into())).await.unwrap();
        assert_names(contacts.put(1, &Contact::Phone("1".into())).await, &["untagged"]);
    });
}

#[test]
fn a_users_codec_is_read_back_and_may_give_any_bytes_or_a_shape() {
    struct Verbatim;
    impl Codec<Vec<u8>> for Verbatim {
        const NAME: &str = "verbatim";
        fn encode(value: &Vec<u8>) -> Result<Vec<u8>, CodecError> {
            Ok(value.clone())
        }
        fn decode(bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
            if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes.to_vec()) }
        }
    }
    struct Shaped;
    impl<V: super::Value> Codec<V> for Shaped {
        const NAME: &str = "shaped";
        fn encode(value: &V) -> Result<Vec<u8>, CodecError> {
            Postcard::encode(value)
        }
        fn decode(bytes: &[u8]) -> Result<V, CodecError> {
            Postcard::decode(bytes)
        }
        fn shape() -> Option<Shape> {
            Some(Shape::of::<V>())
        }
    }
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let blobs = Schema::<u8, Vec<u8>, Verbatim>::new("blobs").open(&db).await.unwrap();
        assert_names(blobs.put(1, &Vec::new()).await, &["it is empty"]);
        let like_a_header = b"\xC1ebb\x9D\xF7\x00\x01\x05\x00rest".to_vec();
        blobs.put(1, &like_a_header).await.unwrap();
        assert_eq!(blobs.get(1).await.unwrap(), Some(like_a_header));

        Schema::<u8, u64, Shaped>::new("numbers").open(&db).await.unwrap();
        assert_names(
            Schema::<u8, i64, Shaped>::new("numbers").open(&db).await,
            &["a u64", "an i64"],
        );
    });
}
