//! The folders of `rxm/src` import one way, in the order of their table in `docs/architecture.md`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The files beside the folders that may import them. The others there come before all folders.
const AGGREGATES: [&str; 3] = ["lib.rs", "endpoint.rs", "peer_state.rs"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|it| !it.is_empty())
}

/// The names in the table's first column.
fn folders(manual: &str) -> Vec<&str> {
    let table = manual
        .lines()
        .skip_while(|it| !it.starts_with("| Folder |"));
    let cells = table.skip(2).map_while(|row| row.split('|').nth(1));
    cells.flat_map(words).collect()
}

/// What stands between `start` and the semicolon, in each statement that has it.
fn statements<'a>(source: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    let rests = source.split(start).skip(1);
    rests.filter_map(|rest| rest.split(';').next())
}

/// The place in the order of each folder, and of each name that `lib.rs` exports from one.
fn ranks<'a>(folders: &[&'a str], lib: &'a str) -> HashMap<&'a str, usize> {
    let mut ranks = HashMap::from_iter(folders.iter().copied().zip(1..));
    for mut path in statements(lib, "pub use ").map(words) {
        if let Some(&rank) = path.next().and_then(|folder| ranks.get(folder)) {
            ranks.extend(path.map(|name| (name, rank)));
        }
    }
    ranks
}

/// The names in a `use crate::` path that come straight from the crate's root.
fn roots(path: &str) -> impl Iterator<Item = &str> {
    words(path).take(if path.starts_with('{') { usize::MAX } else { 1 })
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn no_folder_imports_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let src = root.join("rxm/src");
    let manual = read(&root.join("docs/architecture.md"));
    let lib = read(&src.join("lib.rs"));
    let ranks = ranks(&folders(&manual), &lib);
    let mut faults = Vec::new();
    for file in files(&src) {
        let name = file.strip_prefix(&src).unwrap().to_str().unwrap();
        let own = match name.split_once('/') {
            Some((folder, _)) => *ranks.get(folder).expect("each folder is in the table"),
            None if AGGREGATES.contains(&name) => continue,
            None => 0,
        };
        let source = read(&file);
        let imports = statements(&source, "use crate::").flat_map(roots);
        let later = imports.filter(|it| ranks.get(it).is_some_and(|&rank| rank > own));
        faults.extend(later.map(|it| format!("{name} imports {it}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
