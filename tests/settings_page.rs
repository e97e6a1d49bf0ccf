//! Keeps docs/settings.md in step with the builders' source.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Their methods have the shape of setters, but make data or take callbacks.
const NOT_SETTINGS: [&str; 9] = [
    "changefeed::Change",
    "changefeed::Column",
    "changefeed::ColumnType",
    "changefeed::TableVersionBuilder",
    "feed::Callbacks",
    "kv::Timestamp",
    "kv::TxnMeta",
    "memstore::Batch",
    "memstore::TableBatch",
];

/// A type, as the page names it, and one of its methods.
type Setters = BTreeSet<(String, String)>;

fn identifier(text: &str) -> &str {
    let is_end = |it: char| !it.is_alphanumeric() && it != '_';
    text.split(is_end).next().unwrap()
}

/// The public methods that take `self` and return `Self`. It relies on rustfmt's layout.
fn add_setters(module: &str, source: &str, setters: &mut Setters) {
    for block in source.split("\nimpl").skip(1) {
        let header = block.split(" {").next().unwrap();
        let after_generics = header.rsplit(' ').next().unwrap();
        let owner = format!("{module}::{}", identifier(after_generics));
        for method in block.split("\n    pub fn ").skip(1) {
            let signature = method
                .split(" {\n")
                .next()
                .unwrap()
                .replace([' ', '\n'], "");
            let takes_self = signature.contains("(self") || signature.contains("(mutself");
            let returns_self = signature.ends_with("->Self") || signature.contains("<Self");
            if takes_self && returns_self && !NOT_SETTINGS.contains(&&*owner) {
                setters.insert((owner.clone(), identifier(method).to_owned()));
            }
        }
    }
}

fn walk(folder: &Path, module: &str, setters: &mut Setters) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() {
            let is_public = name == "mailbox" || (folder.ends_with("src") && name != "scheduler");
            walk(&path, if is_public { name } else { module }, setters);
        } else if name.ends_with(".rs") {
            let source = fs::read_to_string(&path).unwrap().replace('\r', "");
            add_setters(module, &source, setters);
        }
    }
}

/// A bold row names a type. The rows below it name its setters, and other calls with their arguments.
fn listed(page: &str) -> Setters {
    let (mut owner, mut setters) = ("", Setters::new());
    for row in page.lines().filter_map(|line| line.strip_prefix("| ")) {
        let cell = row.split(" |").next().unwrap();
        let names = cell.split('`').skip(1).step_by(2);
        for name in names.filter(|name| !name.contains('(')) {
            if cell.starts_with("**") {
                owner = name;
            } else {
                setters.insert((owner.to_owned(), name.to_owned()));
            }
        }
    }
    setters
}

#[test]
fn the_settings_page_lists_exactly_the_builders_setters() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut in_source = Setters::new();
    walk(&root.join("src"), "turnwheel", &mut in_source);
    let on_page = listed(&fs::read_to_string(root.join("docs/settings.md")).unwrap());

    let missing = Vec::from_iter(in_source.difference(&on_page));
    let stale = Vec::from_iter(on_page.difference(&in_source));
    assert!(!in_source.is_empty());
    assert!(
        missing.is_empty() && stale.is_empty(),
        "the page lacks {missing:?}, and the source lacks {stale:?}"
    );
}
