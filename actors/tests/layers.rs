//! Imports within this crate run one way, in the order that docs/architecture.md gives.

use std::fs;
use std::path::{Path, PathBuf};

/// Each folder may import only those that come after it.
const LAYERS: &str = "runtime builtin orchestrator poll lease call audit catalog gateway policy throttle ledger telemetry redact types protocol util";

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the folder exists").flatten().map(|entry| entry.path());
    let files = entries.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn a_folder_imports_only_those_below_it() {
    let (source, layers) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::from_iter(LAYERS.split(' ')));
    assert_eq!(fs::read_dir(&source).expect("the folder exists").count(), layers.len() + 1, "lib.rs and the layers");
    for (position, layer) in layers.iter().enumerate() {
        for file in rust_files(&source.join(layer)) {
            let text = fs::read_to_string(&file).expect("the file is text");
            let upward = layers[..position].iter().find(|above| text.contains(&format!("crate::{above}::")));
            assert_eq!(upward, None, "{} imports from above", file.display());
        }
    }
}
