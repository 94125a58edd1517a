//! Holds the source to its layers. Unit tests are exempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, visit::Visit};

/// The daemon's folders. Each uses only those in the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["process"],
    &["api"],
    &["session"],
    &["agent"],
    &["log"],
    &["models"],
    &["tools"],
    &["project"],
    &["store"],
    &["config"],
    &["files"],
    &["core"],
];

/// `core` names no path that holds one of these.
const IO_AND_CLOCKS: &str = "std::fs std::io std::os std::process std::env std::thread \
    TcpStream TcpListener UdpSocket ToSocketAddrs println eprintln \
    tokio tokio_util reqwest rusqlite rustix tempfile tracing \
    Instant SystemTime::now Timestamp::now Zoned::now TimeZone::system";

#[test]
fn each_layer_uses_only_those_below_it() {
    let folder = |file: &str| file.split(['/', '.']).next().unwrap().to_owned();
    let row = |file: &str| {
        let row = LAYERS.iter().position(|row| row.contains(&&*folder(file)));
        row.unwrap_or_else(|| panic!("{file} is in no layer"))
    };
    let mut faults = Vec::new();
    for (file, used) in Package::read("daemon").imports() {
        if file != "lib.rs" {
            let above = |it: &&String| row(it) <= row(&file) && folder(it) != folder(&file);
            let upward = used.iter().filter(above);
            faults.extend(upward.map(|it| format!("{file} uses {it}")));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn core_has_no_io_and_no_clock() {
    let Package(modules) = Package::read("daemon");
    let core = modules.values().filter(|it| it.file.starts_with("core/"));
    let mut faults = Vec::new();
    for module in core {
        for path in &module.paths {
            let path = path.join("::");
            let is_named = |word| format!("::{path}::").contains(&format!("::{word}::"));
            if IO_AND_CLOCKS.split_whitespace().any(is_named) {
                faults.push(format!("{} uses {path}", module.file));
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn no_files_of_the_daemon_import_each_other_in_a_circle() {
    assert_no_circles("daemon");
}

#[test]
fn no_files_of_the_client_import_each_other_in_a_circle() {
    assert_no_circles("client");
}

/// Lists each group of files that lead to one another, with the imports inside the group.
fn assert_no_circles(package: &str) {
    let imports = Package::read(package).imports();
    let reach: BTreeMap<_, _> = (imports.keys())
        .map(|file| (file, reachable(&imports, file)))
        .collect();
    let circles: BTreeSet<Vec<_>> = (reach.iter())
        .map(|(file, reached)| {
            let lead_back = reached.iter().filter(|it| reach[*it].contains(file));
            lead_back.copied().collect()
        })
        .collect();
    let mut report = String::new();
    for circle in circles.iter().filter(|it| !it.is_empty()) {
        report += &format!("\na circle in {package}/src:\n");
        for &file in circle {
            let inside = imports[file].iter().filter(|it| circle.contains(it));
            report += &format!("  {file} uses {:?}\n", Vec::from_iter(inside));
        }
    }
    assert!(report.is_empty(), "{report}");
}

fn reachable<'a>(imports: &'a Imports, start: &String) -> BTreeSet<&'a String> {
    let mut reached = BTreeSet::new();
    let mut open = Vec::from_iter(&imports[start]);
    while let Some(file) = open.pop() {
        if reached.insert(file) {
            open.extend(&imports[file]);
        }
    }
    reached
}

/// The segments of a path, such as `["crate", "store", "Row"]`.
type Segments = Vec<String>;

/// For each file, the other files that define what it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// A library's modules, by their path from its root.
struct Package(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    file: String,
    /// What each name from a `use` stands for.
    aliases: BTreeMap<String, Segments>,
    /// Every path that it names: in a `use`, in code or in a macro's arguments.
    paths: BTreeSet<Segments>,
}

impl Package {
    fn read(name: &str) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{name}/src"));
        let mut package = Self(BTreeMap::new());
        package.add_file(&source, Vec::new(), "lib.rs");
        package
    }

    fn add_file(&mut self, source: &Path, at: Segments, file: &str) {
        let text = fs::read_to_string(source.join(file)).expect(file);
        self.add(source, at, file, &syn::parse_file(&text).expect(file).items);
    }

    fn add(&mut self, source: &Path, at: Segments, file: &str, items: &[Item]) {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(is_cfg_test) => {}
                Item::Mod(child) => {
                    let at = [&at[..], &[child.ident.to_string()]].concat();
                    let stem = at.join("/");
                    match &child.content {
                        Some((_, items)) => self.add(source, at, file, items),
                        None if source.join(&stem).join("mod.rs").exists() => {
                            self.add_file(source, at, &format!("{stem}/mod.rs"));
                        }
                        None => self.add_file(source, at, &format!("{stem}.rs")),
                    }
                }
                _ => module.visit_item(item),
            }
        }
        self.0.insert(at, module);
    }

    /// A file that only re-exports defines nothing, so no import leads to it.
    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (at, module) in &self.0 {
            let used = module.paths.iter().flat_map(|path| self.definer(at, path));
            let others = used.filter(|file| **file != module.file).cloned();
            let entry = imports.entry(module.file.clone());
            entry.or_default().extend(others);
        }
        imports
    }

    /// The file that defines what `path` names in the module `at`, if that is an item of the package.
    fn definer(&self, at: &[String], path: &[String]) -> Option<&String> {
        self.follow(at, path, false)
    }

    /// `entered` says that earlier segments led to `at`, so the next is no other crate's name.
    fn follow(&self, at: &[String], path: &[String], entered: bool) -> Option<&String> {
        let (first, rest) = path.split_first()?;
        let module = &self.0[at];
        let child = [at, &path[..1]].concat();
        let is_module = self.0.contains_key(&child);
        match (first.as_str(), module.aliases.get(first)) {
            ("crate", _) => self.follow(&[], rest, true),
            ("super", _) => self.follow(&at[..at.len() - 1], rest, true),
            ("self", _) => self.follow(at, rest, true),
            // A function may have the name of its module.
            _ if is_module && !rest.is_empty() => self.follow(&child, rest, true),
            (_, Some(alias)) if is_module || alias[0] != *first => {
                self.definer(at, &[alias, rest].concat())
            }
            (_, None) if entered && !is_module => Some(&module.file),
            _ => None,
        }
    }
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add_use(path, &next.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        path.extend((name != "self").then_some(name));
        let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.aliases.insert(alias, path.clone());
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !item.attrs.iter().any(is_cfg_test) {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.insert(segments.collect());
        syn::visit::visit_path(self, path);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        for word in words.filter(|word| word.contains("::")) {
            let segments = word.split("::").map(str::to_owned);
            self.paths.insert(segments.collect());
        }
    }
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    let argument = attribute.parse_args::<syn::Ident>();
    attribute.path().is_ident("cfg") && argument.is_ok_and(|it| it == "test")
}
