//! Imports run one way: each module uses only those that `lib.rs` declares before it.

use std::fs;
use std::path::Path;

fn text_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn no_module_imports_one_that_comes_after_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declared = |line: &'static str| line.strip_prefix("mod ")?.strip_suffix(';');
    let modules: Vec<_> = include_str!("../lib.rs").lines().filter_map(declared).collect();
    assert!(modules.len() > 20);
    for (at, module) in modules.iter().enumerate().filter(|(_, name)| **name != "tests") {
        for import in text_under(&source.join(module)).split("use crate::").skip(1) {
            let import = import.split(';').next().unwrap();
            let names = import.strip_prefix('{').map_or(vec![import], |it| it.split(',').collect());
            for name in names {
                let used = name.trim().split([':', '}']).next().unwrap();
                assert!(modules[..=at].contains(&used), "{module} imports {used}");
            }
        }
    }
}
