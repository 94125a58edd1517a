//! The tables of modules in `docs/architecture.md` name every module, and each uses only those below it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

#[test]
fn the_daemons_modules() {
    check("daemon", "## The daemon's modules");
}

#[test]
fn the_clients_modules() {
    check("client", "## The client's modules");
}

fn check(package: &str, heading: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let section = page
        .split_once(heading)
        .unwrap()
        .1
        .split("\n## ")
        .next()
        .unwrap();
    let cells = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .flat_map(|row| row.split('|').nth(1));
    let rows: BTreeMap<_, _> = (cells.enumerate())
        .flat_map(|(row, cell)| {
            cell.split('`')
                .skip(1)
                .step_by(2)
                .map(move |name| (name, row))
        })
        .collect();

    let mut found = BTreeSet::new();
    for entry in fs::read_dir(root.join(package).join("src")).unwrap() {
        let entry = entry.unwrap().path();
        let module = entry.file_stem().unwrap().to_str().unwrap().to_owned();
        if matches!(&*module, "lib" | "main") {
            continue;
        }
        for file in files(entry) {
            for used in used_modules(&fs::read_to_string(&file).unwrap()) {
                let is_below = used == module || rows.get(used) > rows.get(&*module);
                assert!(is_below, "{} uses {used}", file.display());
            }
        }
        found.insert(module);
    }
    assert_eq!(Vec::from_iter(&found), Vec::from_iter(rows.keys()));
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries
            .flat_map(|entry| files(entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path],
    }
}

/// The first name of each path that begins with `crate::`, also inside braces.
fn used_modules(source: &str) -> Vec<&str> {
    let mut starts = Vec::new();
    for path in source.split("crate::").skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            starts.push(path);
            continue;
        };
        starts.push(list);
        let mut depth = 0;
        for (at, c) in list.char_indices() {
            match c {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => starts.push(&list[at + 1..]),
                _ => {}
            }
        }
    }
    let names = starts.into_iter().flat_map(|text| {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    names.filter(|name| !name.is_empty()).collect()
}
