//! Usage: api-diff RELEASED.json PRESENT.json, each from rustdoc. Prints a line for each break.
//!
//! Every signature and trait implementation must still be there, unchanged but for the names of
//! parameters. And nothing may be added to what a user has to spell out in full.

mod spelling;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use rustdoc_types::{Attribute, Crate, Id, Item, ItemEnum, StructKind, VariantKind};

#[derive(Default)]
struct Api {
    signatures: BTreeSet<String>,
    /// The variants that a match must name, the fields of a literal, and a trait's required items.
    closed_lists: BTreeMap<String, BTreeSet<String>>,
}

impl Api {
    fn read(path: &str) -> Result<Self, Box<dyn Error>> {
        let mut json: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        spelling::normalise(&mut json);
        let path = format!("{path}.normal");
        std::fs::write(&path, json.to_string())?;
        let docs: Crate = serde_json::from_value(json)?;
        let items = public_api::Builder::from_rustdoc_json(path)
            .omit_blanket_impls(true)
            .build()?;
        let mut api = Self::default();
        for public in items.items() {
            let (signature, item) = (public.to_string(), &docs.index[&public.id()]);
            if promises_nothing(item) {
                continue;
            }
            if matches!(&item.inner, ItemEnum::Trait(it) if it.is_dyn_compatible) {
                api.signatures
                    .insert(format!("use as `dyn` of {signature}"));
            }
            if let Some(list) = closed_list(item, &docs) {
                api.closed_lists.insert(signature.clone(), list);
            }
            // These keep the promises of their plainer forms.
            api.signatures.insert(signature.replace("const fn ", "fn "));
            api.signatures.insert(signature);
        }
        Ok(api)
    }
}

/// The lack of an auto trait, or one that stable Rust cannot name.
fn promises_nothing(item: &Item) -> bool {
    let ItemEnum::Impl(it) = &item.inner else {
        return false;
    };
    let is_unstable = |name: &str| ["Freeze", "UnsafeUnpin"].contains(&name);
    it.is_negative
        || it
            .trait_
            .as_ref()
            .is_some_and(|name| is_unstable(&name.path))
}

fn closed_list(item: &Item, docs: &Crate) -> Option<BTreeSet<String>> {
    let name = |id: &Id| docs.index[id].name.clone();
    let (members, has_hidden) = match &item.inner {
        _ if item.attrs.contains(&Attribute::NonExhaustive) => return None,
        ItemEnum::Enum(it) => (&it.variants, it.has_stripped_variants),
        ItemEnum::Struct(it) => match &it.kind {
            StructKind::Plain {
                fields,
                has_stripped_fields,
            } => (fields, *has_stripped_fields),
            StructKind::Unit => return Some(BTreeSet::new()),
            // Its fields are in its signature.
            StructKind::Tuple(_) => return None,
        },
        ItemEnum::Variant(it) => match &it.kind {
            VariantKind::Struct {
                fields,
                has_stripped_fields,
            } => (fields, *has_stripped_fields),
            VariantKind::Plain => return Some(BTreeSet::new()),
            VariantKind::Tuple(_) => return None,
        },
        ItemEnum::Trait(it) => {
            let required = it.items.iter().filter(|id| is_required(&docs.index[id]));
            return Some(required.filter_map(name).collect());
        }
        _ => return None,
    };
    (!has_hidden).then(|| members.iter().filter_map(name).collect())
}

fn is_required(item: &Item) -> bool {
    match &item.inner {
        ItemEnum::Function(function) => !function.has_body,
        ItemEnum::AssocConst { value, .. } => value.is_none(),
        ItemEnum::AssocType { type_, .. } => type_.is_none(),
        _ => false,
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, released, present] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: api-diff RELEASED.json PRESENT.json".into());
    };
    let (released, present) = (Api::read(released)?, Api::read(present)?);
    for signature in released.signatures.difference(&present.signatures) {
        println!("gone or changed: {signature}");
    }
    for (signature, old) in &released.closed_lists {
        match present.closed_lists.get(signature) {
            Some(new) => new
                .difference(old)
                .for_each(|member| println!("added `{member}` to: {signature}")),
            None if present.signatures.contains(signature) => {
                println!("added a private member to: {signature}")
            }
            None => {}
        }
    }
    eprintln!("compared {} released signatures", released.signatures.len());
    Ok(())
}
