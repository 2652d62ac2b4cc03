//! The workload's MCP servers, as the Python package `mcp_servers`. It runs as the workload, so its
//! requests go through the proxy like any other.

use std::fs;
use std::io;
use std::path::Path;

use sealroom_rules::Rules;

/// In the workload's `PYTHONPATH`.
pub(crate) const FOLDER: &str = "/run/python";
const PACKAGE: &str = "/run/python/mcp_servers";
const SOURCES: [(&str, &str); 3] = [
    ("_http.py", include_str!("mcp_servers/_http.py")),
    ("_tools.py", include_str!("mcp_servers/_tools.py")),
    ("__init__.py", include_str!("mcp_servers/__init__.py")),
];
const MODULE: &str = "from ._tools import bind as _bind\n\n_bind(__name__)\n";

pub(super) fn publish(rules: &Rules) -> io::Result<()> {
    let package = Path::new(PACKAGE);
    let servers = serde_json::to_string(&rules.mcp)?;
    if rules.mcp.is_empty() && !package.try_exists()? {
        return fs::create_dir_all(FOLDER);
    }
    fs::create_dir_all(package)?;
    let modules = rules.mcp.keys().map(|name| (format!("{name}.py"), MODULE));
    let own = SOURCES.into_iter().chain([("_servers.json", servers.as_str())]);
    let files: Vec<_> = own.map(|(name, text)| (name.to_owned(), text)).chain(modules).collect();
    for (name, text) in &files {
        // A running command never reads half a file.
        fs::write(package.join(".incoming"), text)?;
        fs::rename(package.join(".incoming"), package.join(name))?;
    }
    for entry in fs::read_dir(package)? {
        let entry = entry?;
        if files.iter().all(|(name, _)| entry.file_name() != **name) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
