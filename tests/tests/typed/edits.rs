//! A table of edits to a type. Each goes from one release to the next and back, and gives the right value
//! or an error that names the cause.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;

use ebbdb::Db;
use ebbdb_tests::*;
use ebbdb_typed::{Codec, Json, MessagePack, Postcard, Result, Schema};
use serde::{Deserialize, Serialize};

use super::{Value, assert_names};

/// The value as `Debug` shows it, or words of the error.
type Outcome = Result<&'static str, &'static [&'static str]>;

async fn read<V: Value, C: Codec<V>>(db: &Db, key: u8, removed: &str) -> Result<String> {
    let records = Schema::<u8, V, C>::new("records").removed(removed).open(db).await?;
    Ok(format!("{:?}", records.get(key).await?.unwrap()))
}

#[track_caller]
fn assert_gives(found: Result<String>, outcome: Outcome) {
    match outcome {
        Ok(value) => assert_eq!(found.unwrap(), value),
        Err(causes) => assert_names(found, causes),
    }
}

/// The new release reads `old` and writes `new`. Then the old one reads that.
async fn edit<Old: Value, New: Value, C: Codec<Old> + Codec<New>>(
    (old, new): (Old, New),
    removed: &str,
    [forward, back]: [Outcome; 2],
) {
    let db = Db::open_in_memory().await.unwrap();
    Schema::<u8, Old, C>::new("records").open(&db).await.unwrap().put(1, &old).await.unwrap();
    assert_gives(read::<New, C>(&db, 1, removed).await, forward);
    let key = match Schema::<u8, New, C>::new("records").removed(removed).open(&db).await {
        Ok(records) => records.put(2, &new).await.map(|()| 2).unwrap(),
        // A refused release leaves all as it was.
        Err(_) => 1,
    };
    assert_gives(read::<Old, C>(&db, key, "").await, back);
}

macro_rules! types {
    ($($item:item)*) => { $(#[derive(Debug, Serialize, Deserialize)] $item)* };
}

macro_rules! edits {
    ($($name:ident [$($codec:ident),*] $(removed $removed:literal)? { $($item:item)* }
        $values:expr => $forward:expr, $back:expr;)*) => {$(
        #[test]
        fn $name() {
            types!($($item)*);
            let (removed, outcomes): (_, [Outcome; 2]) = (concat!($($removed)?), [$forward, $back]);
            run(async move || { $(edit::<_, _, $codec>($values, removed, outcomes).await;)* });
        }
    )*};
}

edits! {
    a_renamed_type [MessagePack, Json, Postcard] { struct A { x: u8 } struct B { x: u8 } }
        (A { x: 1 }, B { x: 2 }) => Ok("B { x: 1 }"), Ok("A { x: 2 }");
    a_newtype_around_a_field [MessagePack, Json, Postcard] { struct A { x: u8 } struct B { x: Id } struct Id(u8); }
        (A { x: 1 }, B { x: Id(2) }) => Ok("B { x: Id(1) }"), Ok("A { x: 2 }");
    swapped_fields [MessagePack, Json] { struct A { from: u8, to: u8 } struct B { to: u8, from: u8 } }
        (A { from: 1, to: 2 }, B { to: 3, from: 4 }) => Ok("B { to: 2, from: 1 }"), Ok("A { from: 4, to: 3 }");
    swapped_fields_without_names [Postcard] { struct A { from: u8, to: u8 } struct B { to: u8, from: u8 } }
        (A { from: 1, to: 2 }, B { to: 3, from: 4 }) => Err(&["`from`", "`to`", "migration"]), Ok("A { from: 1, to: 2 }");
    swapped_fields_after_a_parsed_part [Postcard] { struct A { a: u8, b: u8 } struct B { b: u8, a: u8 } }
        ((IpAddr::from([1; 4]), NonZeroU32::MIN, A { a: 1, b: 2 }), (IpAddr::from([1; 4]), NonZeroU32::MIN, B { b: 3, a: 4 }))
        => Err(&["`2.a`"]), Ok("(1.1.1.1, 1, A { a: 1, b: 2 })");
    an_added_field [MessagePack, Json] { struct A { x: u8 } struct B { y: Option<u8>, x: u8, #[serde(default)] z: u8 } }
        (A { x: 1 }, B { y: Some(2), x: 3, z: 4 }) => Ok("B { y: None, x: 1, z: 0 }"), Ok("A { x: 3 }");
    an_added_field_without_names [Postcard] { struct A { x: u8 } struct B { x: u8, y: Option<u8> } }
        (A { x: 1 }, B { x: 3, y: None }) => Err(&["`y`", "migration"]), Ok("A { x: 1 }");
    an_added_field_without_a_default [MessagePack, Json] { struct A { at: IpAddr } struct B { at: IpAddr, y: u8 } }
        (A { at: [1; 4].into() }, B { at: [1; 4].into(), y: 2 }) => Err(&["`y`", "serde(default)"]), Ok("A { at: 1.1.1.1 }");
    a_removed_field [MessagePack, Json] { struct A { x: u8, y: u8 } struct B { x: u8 } }
        (A { x: 1, y: 2 }, B { x: 3 }) => Ok("B { x: 1 }"), Err(&["`y`"]);
    a_renamed_field [MessagePack, Json] { struct A { phone: Option<u8> } struct B { mobile: Option<u8> } }
        (A { phone: Some(1) }, B { mobile: None }) => Err(&["`phone`", "`mobile`", "alias", "removed"]), Ok("A { phone: Some(1) }");
    a_renamed_field_with_an_alias [MessagePack, Json] { struct A { phone: Option<u8> } struct B { #[serde(alias = "phone")] mobile: Option<u8> } }
        (A { phone: Some(1) }, B { mobile: Some(2) }) => Ok("B { mobile: Some(1) }"), Err(&["mobile"]);
    a_field_declared_as_removed [MessagePack, Json] removed "fax" { struct A { fax: Option<u8> } struct B { age: Option<u8> } }
        (A { fax: Some(1) }, B { age: Some(2) }) => Ok("B { age: None }"), Err(&["`age`", "`fax`"]);
    a_field_moved_to_an_inner_struct [MessagePack, Json] { struct A { x: Option<u8>, inner: C } struct C {} struct B { inner: D } struct D { x: Option<u8> } }
        (A { x: Some(1), inner: C {} }, B { inner: D { x: None } }) => Err(&["`x`", "`inner.x`"]), Ok("A { x: Some(1), inner: C }");
    a_renamed_field_deep_in_a_recursive_type [MessagePack, Json] {
            enum A { Leaf { a: Option<u8> }, Node(BTreeMap<IpAddr, Vec<A>>) } enum B { Leaf { b: Option<u8> }, Node(BTreeMap<IpAddr, Vec<B>>) } }
        (A::Leaf { a: Some(1) }, B::Leaf { b: None }) => Err(&["`Leaf.a`", "`Leaf.b`"]), Ok("Leaf { a: Some(1) }");
    wider_numbers [MessagePack, Json] {}
        ((1u8, 2u32, -3i64, 0.5f32, 5u32, 'c', u64::MAX), (1u64, 2i64, 3i128, 4f64, 5f64, String::new(), 7u128))
        => Ok("(1, 2, -3, 0.5, 5.0, \"c\", 18446744073709551615)"), Err(&["a u64", "a u8", "`0`"]);
    a_value_that_becomes_optional [MessagePack, Json] {} (1u8, None::<u8>) => Ok("Some(1)"), Err(&["an option"]);
    a_number_that_becomes_signed [MessagePack, Json, Postcard] { struct A { sum: u64 } struct B { sum: i64 } }
        (A { sum: 1001 }, B { sum: 1 }) => Err(&["`sum`", "u64", "i64", "migration"]), Ok("A { sum: 1001 }");
    a_narrower_float [MessagePack, Json, Postcard] {} (vec![0.1f64], vec![0f32]) => Err(&["f64", "f32"]), Ok("[0.1]");
    an_integer_that_no_float_holds [MessagePack, Json] {} (7u64, 0f64) => Err(&["u64", "f64"]), Ok("7");
    an_unrelated_type [MessagePack, Json, Postcard] { struct A { x: u8, y: u8 } }
        ((1u8, 2u8), A { x: 1, y: 2 }) => Err(&["a tuple of 2", "a struct"]), Ok("(1, 2)");
    an_inserted_variant [MessagePack, Json] { enum A { Member, Guest } enum B { Member, Admin, Guest } }
        (A::Guest, B::Admin) => Ok("Guest"), Err(&["Admin"]);
    an_inserted_variant_without_names [Postcard] { enum A { Member, Guest } enum B { Member, Admin, Guest } }
        (A::Guest, B::Admin) => Err(&["`Guest`", "`Admin`"]), Ok("Guest");
    a_new_last_variant [MessagePack, Json, Postcard] { enum A { Member, Guest } enum B { Member, Guest, Admin } }
        (A::Guest, B::Member) => Ok("Guest"), Ok("Member");
    a_removed_variant [MessagePack, Json] { enum A { Member, Guest } enum B { Guest } }
        (A::Member, B::Guest) => Err(&["Member"]), Ok("Guest");
    a_renamed_variant [MessagePack, Json] { enum A { Admin, #[serde(other)] Other } enum B { Root, #[serde(other)] Other } }
        (A::Admin, B::Root) => Err(&["`Admin`", "`Root`"]), Ok("Admin");
    a_field_added_in_a_tagged_enum [MessagePack, Json] { #[serde(tag = "t")] enum A { V { x: u8 } } #[serde(tag = "t")] enum B { V { y: Option<u8>, x: u64 } } }
        (A::V { x: 1 }, B::V { y: Some(2), x: 3 }) => Ok("V { y: None, x: 1 }"), Ok("V { x: 3 }");
    a_field_added_beside_a_skipped_one [MessagePack] {
            #[serde(tag = "t")] enum A { V { #[serde(skip_serializing_if = "Option::is_none")] x: Option<u8> } }
            #[serde(tag = "t")] enum B { V { #[serde(skip_serializing_if = "Option::is_none")] x: Option<u8>, y: Option<u8> } } }
        (A::V { x: None }, B::V { x: None, y: Some(2) }) => Ok("V { x: None, y: None }"), Ok("V { x: None }");
    a_field_renamed_in_a_tagged_enum [MessagePack, Json] { #[serde(tag = "t")] enum A { V { x: Option<u8> } } #[serde(tag = "t")] enum B { V { y: Option<u8> } } }
        (A::V { x: Some(1) }, B::V { y: Some(2) }) => Err(&["`x`", "`y`"]), Err(&["`y`", "`x`"]);
    a_skipped_field_renamed_in_a_tagged_enum [MessagePack, Json] {
            #[serde(tag = "t")] enum A { V { #[serde(skip_serializing_if = "Option::is_none")] x: Option<u8> } }
            #[serde(tag = "t")] enum B { V { #[serde(skip_serializing_if = "Option::is_none")] y: Option<u8> } } }
        (A::V { x: Some(1) }, B::V { y: Some(2) }) => Err(&["`x`", "`y`"]), Err(&["`y`", "`x`"]);
    an_alias_in_a_tagged_enum [MessagePack, Json] { #[serde(tag = "t")] enum A { V { x: Option<u8> } } #[serde(tag = "t")] enum B { V { #[serde(alias = "x")] y: Option<u8> } } }
        (A::V { x: Some(1) }, B::V { y: Some(2) }) => Ok("V { y: Some(1) }"), Err(&["`y`", "`x`"]);
    a_float_narrowed_in_an_untagged_enum [MessagePack, Json] { #[serde(untagged)] enum A { V { x: f64 } } #[serde(untagged)] enum B { V { x: f32 } } }
        (A::V { x: 0.123456789012 }, B::V { x: 0.5 }) => Err(&["`x`", "another value"]), Ok("V { x: 0.5 }");
    fields_moved_into_a_flattened_struct [MessagePack, Json] { struct A { x: u8 } struct B { #[serde(flatten)] inner: A } }
        (A { x: 1 }, B { inner: A { x: 2 } }) => Ok("B { inner: A { x: 1 } }"), Ok("A { x: 2 }");
    a_field_renamed_in_a_flattened_struct [MessagePack, Json] {
            struct A { #[serde(flatten)] inner: C } struct C { x: Option<u8> } struct B { #[serde(flatten)] inner: D } struct D { y: Option<u8> } }
        (A { inner: C { x: Some(1) } }, B { inner: D { y: Some(2) } }) => Err(&["`x`", "`y`"]), Err(&["`y`", "`x`"]);
}

#[test]
fn a_rename_is_caught_across_a_release_that_has_neither_name() {
    types! { struct A { phone: Option<u8> } struct Between {} struct B { mobile: Option<u8> } }
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        Schema::<u8, A>::new("records")
            .open(&db)
            .await
            .unwrap()
            .put(1, &A { phone: Some(1) })
            .await
            .unwrap();
        assert_gives(read::<Between, MessagePack>(&db, 1, "").await, Ok("Between"));
        assert_gives(read::<B, MessagePack>(&db, 1, "").await, Err(&["`phone`", "`mobile`"]));
    });
}

#[test]
fn a_handle_that_was_open_before_an_edit_does_not_misread() {
    types! { struct A { phone: Option<u8> } struct B { #[serde(alias = "phone")] mobile: Option<u8> } }
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let own = Schema::<u8, A>::new("records").open(&db).await.unwrap();
        let reader = sim.open_with(small().read_only(true)).await;
        let others = Schema::<u8, A>::new("records").open(&reader).await.unwrap();
        Schema::<u8, B>::new("records")
            .open(&db)
            .await
            .unwrap()
            .put(1, &B { mobile: Some(1) })
            .await
            .unwrap();
        reader.refresh().await.unwrap();
        assert_names(own.get(1).await, &["mobile"]);
        assert_names(others.get(1).await, &["mobile"]);
    });
}

#[test]
fn a_type_that_panics_on_a_made_up_value_still_opens() {
    #[derive(Debug, Serialize)]
    struct Colour(String);
    impl<'de> Deserialize<'de> for Colour {
        fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            String::deserialize(input).inspect(|text| assert!(text.starts_with('#'))).map(Self)
        }
    }
    run(async || {
        let values = ((Colour("#f".into()), 0.123456789012f64), (Colour("#0".into()), 0.5f32));
        edit::<_, _, MessagePack>(
            values,
            "",
            [Err(&["another value"]), Ok("(Colour(\"#0\"), 0.5)")],
        )
        .await;
    });
}
