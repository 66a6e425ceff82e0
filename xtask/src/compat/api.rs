//! Compares the public Rust API of two revisions.
//!
//! Each revision becomes a set of lines, and every earlier line must still be there. Most are
//! signatures, from the `public-api` crate. The rest name a Cargo feature, or a list that breaks
//! programs by growing. It errs towards failing: a harmless change of a signature counts too.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{Both, Names, require_kept};
use crate::test::SIGNATURES;
use crate::workspace::{self, Package};

pub(super) fn compare(trees: &Both<Shell>) -> Result<()> {
    require_kept(trees.map(|sh| {
        let mut libraries = workspace::published(sh)?;
        libraries.retain(|package| package.has_library);
        let folder = crate::target_dir(sh).join("api");
        describe(sh, &libraries, &folder)?;
        let mut names = Names::new();
        for Package { name, features, .. } in libraries {
            let file = folder.join(format!("doc/{}.json", name.replace('-', "_")));
            names.extend(signatures(&trees.new, &file)?);
            names.extend(closed_lists(&serde_json::from_str(&sh.read_file(file)?)?));
            names.extend(features.iter().map(|each| format!("feature {name}/{each}")));
        }
        Ok(without_private_modules(&names))
    })?)
}

/// A signature names a type by the module that defines it, which no program can see if that is
/// private. Left in, it would make a break of every type that moves to another file.
fn without_private_modules(names: &Names) -> Names {
    let modules = names.iter().filter_map(|it| it.strip_prefix("pub mod "));
    let public: BTreeSet<&str> = modules.collect();
    let ends_path = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    let shorten = |line: &String| {
        let words = line.split_inclusive(ends_path);
        words.map(|word| public_path(word, &public)).collect()
    };
    names.iter().map(shorten).collect()
}

/// `path` with only its `public` modules. The paths of other people's crates stay as they are.
fn public_path(path: &str, public: &BTreeSet<&str>) -> String {
    let Some((krate, mut rest)) = path.split_once("::").filter(|it| public.contains(it.0)) else {
        return path.to_owned();
    };
    let mut visible = krate.to_owned();
    while let Some((module, inside)) = rest.split_once("::")
        && module.starts_with(char::is_lowercase)
    {
        let longer = format!("{visible}::{module}");
        if public.contains(&longer[..]) {
            visible = longer;
        }
        rest = inside;
    }
    format!("{visible}::{rest}")
}

/// Writes each library's API as rustdoc's JSON. Stable Rust gives that only to `RUSTC_BOOTSTRAP`,
/// which makes Cargo build everything again; hence a `folder` of its own.
fn describe(sh: &Shell, libraries: &[Package], folder: &Path) -> Result<()> {
    let mut doc = cmd!(sh, "cargo doc --quiet --no-deps --lib");
    for Package { name, features, .. } in libraries {
        let features = features.iter().map(|each| format!("-F{name}/{each}"));
        doc = doc.args(["-p", name]).args(features);
    }
    doc.env("CARGO_TARGET_DIR", folder)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json")
        .run()?;
    Ok(())
}

fn signatures(sh: &Shell, file: &Path) -> Result<Names> {
    let listing = cmd!(sh, "cargo run --quiet --locked {SIGNATURES} -- {file}")
        .env("CARGO_TARGET_DIR", crate::target_dir(sh).join("signatures"))
        .read()
        .context("after a Rust upgrade, xtask/signatures may need a newer `public-api`")?;
    // That a type lacks `Sync`, say, is no promise.
    let promises = listing.lines().filter(|line| !line.contains(" !core::"));
    // A `const fn` keeps the promise of a plain one too.
    let both = |line: &str| [line.to_owned(), line.replace("pub const fn", "pub fn")];
    Ok(promises.flat_map(both).collect())
}

/// A line for each type whose variants or fields a program may list in full, and for each trait
/// that a program may implement.
fn closed_lists(krate: &Value) -> Names {
    let item = |id: &Value| &krate["index"][id.to_string()];
    let items = krate["index"].as_object().into_iter().flatten();
    let line = |(id, owner): (&String, &Value)| {
        let path = krate["paths"][id]["path"].as_array()?;
        let path: Vec<_> = path.iter().filter_map(Value::as_str).collect();
        let members = closed_members(owner)?.iter().map(item);
        let mut members: Vec<_> = members
            .filter(|member| member["inner"]["function"]["has_body"] != true)
            .filter_map(|member| member["name"].as_str())
            .collect();
        members.sort_unstable();
        Some(format!("{} has only {members:?}", path.join("::")))
    };
    items.filter_map(line).collect()
}

fn closed_members(item: &Value) -> Option<&Vec<Value>> {
    let (kind, inner) = item["inner"].as_object()?.iter().next()?;
    let mentions = |value: &Value, word| value.to_string().contains(word);
    if item["crate_id"] != 0 || mentions(&item["attrs"], "\"non_exhaustive\"") {
        return None;
    }
    match kind.as_str() {
        "enum" => inner["variants"].as_array(),
        "trait" if !mentions(&inner["bounds"], "Sealed\"") => inner["items"].as_array(),
        "struct" | "variant" => {
            // The signature of a tuple already shows its length.
            let (_, shape) = inner["kind"].as_object()?.iter().next()?;
            let all_public = shape["has_stripped_fields"] == false;
            shape["fields"].as_array().filter(|_| all_public)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIBRARY: &str = "
        pub enum Closed { Unit, Named { field: u8 } }
        #[non_exhaustive] pub enum Open { Unit }
        pub struct Public { pub b: u8, pub a: u8 }
        pub struct Partly { pub a: u8, _b: u8 }
        pub trait Free { fn required(); fn provided() {} }
        mod private { pub trait Sealed {} }
        pub trait Ours: private::Sealed { fn required(); }";

    #[test]
    fn a_type_may_move_between_private_modules_but_not_between_public_ones() {
        let api = |module: &str| {
            let call = format!("pub fn x::T::get(&x::{module}::Id<core::net::ip::Addr>)");
            let lines = ["pub mod x", "pub mod x::cm", &call];
            without_private_modules(&lines.into_iter().map(String::from).collect())
        };
        assert!(api("cm::id").contains("pub fn x::T::get(&x::cm::Id<core::net::ip::Addr>)"));
        assert_eq!(api("cm::id"), api("cm::other::file"));
        assert_ne!(api("cm::id"), api("id"));
    }

    #[test]
    fn only_what_cannot_grow_is_listed_in_full() {
        let sh = Shell::new().unwrap();
        let json = cmd!(sh, "rustdoc - --crate-name x --output -")
            .args(["-Zunstable-options", "--output-format=json"])
            .env("RUSTC_BOOTSTRAP", "1")
            .stdin(LIBRARY)
            .read();
        let mut lists = closed_lists(&serde_json::from_str(&json.unwrap()).unwrap());
        lists.retain(|line| !line.contains("Sealed"));
        let expected = [
            r#"x::Closed has only ["Named", "Unit"]"#,
            r#"x::Closed::Named has only ["field"]"#,
            r#"x::Free has only ["required"]"#,
            r#"x::Public has only ["a", "b"]"#,
        ];
        assert_eq!(Vec::from_iter(lists), expected);
    }
}
