//! The types that a program declares, and how they stand to those that are stored.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::{Types, Version};
use crate::codec::{Description, Format};
use crate::migration::Migration;
use crate::shape::{Clash, Fit, Matching};

#[derive(Clone)]
pub(crate) struct Declaration {
    pub keys: String,
    pub value_name: String,
    pub version: u32,
    /// The values in the declared codec, and in the codec of any name.
    pub values: Description,
    pub values_in: fn(&str) -> Option<Description>,
    pub migrations: BTreeMap<u32, Migration>,
    pub removed: BTreeSet<String>,
}

/// How the records of one version are read.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub codec: String,
    pub fit: Fit,
}

/// The outcome of a comparison that has found no clash.
#[derive(Debug)]
pub(crate) struct Agreement {
    /// What must be stored before a write.
    pub types: Types,
    /// For each version. One that no record has any more need not be readable.
    pub routes: BTreeMap<u32, Result<Route, Clash>>,
}

fn clash(found: impl Into<String>, declared: impl Into<String>) -> Clash {
    Clash { found: found.into(), declared: declared.into() }
}

impl Declaration {
    pub fn agree(&self, stored: Option<&Types>) -> Result<Agreement, Clash> {
        let fresh =
            || Version { codec: self.values.codec.to_owned(), shapes: Vec::new(), name: None };
        let new = || Types::new(self.keys.clone(), self.version, fresh());
        let mut types = stored.cloned().unwrap_or_else(new);
        let (latest, last) = types.latest();
        if types.keys != self.keys {
            return Err(self.other_types(&types.keys, last));
        } else if latest > self.version {
            return Err(clash(
                format!("values of version {latest}"),
                format!(
                    "version {}; run the later program, or if its types are these, declare Schema::version({latest})",
                    self.version
                ),
            ));
        }
        types.versions.entry(self.version).or_insert_with(fresh);
        let route = |(number, version): (&u32, &Version)| (*number, self.route(*number, version));
        let routes = BTreeMap::from_iter(types.versions.iter().map(route));
        routes.range(types.oldest..).try_for_each(|(_, route)| route.clone().map(drop))?;

        let current = types.versions.entry(self.version).or_insert_with(fresh);
        let shape = (self.values_in)(&current.codec).and_then(|values| values.shape);
        current.name = shape.is_none().then(|| self.value_name.clone());
        current.shapes.retain(|other| shape.as_ref().is_some_and(|shape| shape != other));
        current.shapes.extend(shape);
        Ok(Agreement { types, routes })
    }

    fn other_types(&self, keys: &str, stored: &Version) -> Clash {
        let values = stored.name.as_ref().map_or(String::new(), |name| format!("{name} "));
        clash(
            format!("{keys} keys and {values}values in {}", stored.codec),
            format!("{} keys and {} values in {}", self.keys, self.value_name, self.values.codec),
        )
    }

    fn route(&self, number: u32, stored: &Version) -> Result<Route, Clash> {
        let other_types = |advice: &str| {
            let Clash { found, declared } = self.other_types(&self.keys, stored);
            clash(found, format!("{declared}; {advice}"))
        };
        let other_codec = || other_types("to change the codec, declare a migration");
        let (mut codec, mut shapes, mut fit) =
            (&*stored.codec, stored.shapes.clone(), Fit::Certain);
        for step in (number..self.version).map(|before| before + 1) {
            let migration = self.migrations.get(&step).ok_or_else(|| {
                clash(format!("values of version {number}"), format!("no migration {step}"))
            })?;
            let old = (migration.old)(codec).ok_or_else(other_codec)?;
            let in_step = |Clash { found, declared }| {
                clash(found, format!("migration {step}, which takes {declared}"))
            };
            fit = fit.max(self.fit(&old, &shapes).map_err(in_step)?);
            (codec, shapes) = (migration.new.codec, Vec::from_iter(migration.new.shape.clone()));
        }
        // The default codec was once Postcard.
        let is_default =
            (codec, self.values.codec) == (Format::Postcard.name(), Format::MessagePack.name());
        let values = (self.values_in)(codec).filter(|_| codec == self.values.codec || is_default);
        let values = values.ok_or_else(other_codec)?;
        if number == self.version
            && stored.name.as_ref().is_some_and(|name| *name != self.value_name)
        {
            return Err(other_types(
                "if the type was only renamed, give its old name to Schema::value_name",
            ));
        }
        Ok(Route { codec: stored.codec.clone(), fit: fit.max(self.fit(&values, &shapes)?) })
    }

    fn fit(&self, reader: &Description, stored: &[crate::Shape]) -> Result<Fit, Clash> {
        let Some(shape) = &reader.shape else { return Ok(Fit::Certain) };
        let matching =
            if reader.has_names { Matching::ByName(&self.removed) } else { Matching::ByPlace };
        // An edit within an opaque part leaves the shape as it is.
        let own =
            if reader.has_names && shape.has_opaque_parts() { Fit::Unsure } else { Fit::Certain };
        stored.iter().rev().try_fold(own, |fit, stored| Ok(fit.max(shape.reads(stored, matching)?)))
    }
}
