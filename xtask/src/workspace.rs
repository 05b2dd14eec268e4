//! Where things are in the checkout.

use std::path::Path;

use anyhow::Result;
use xshell::Shell;

/// The top directory of the checkout.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a directory of the checkout")
}

/// The sorted names of the crates that contain `path`.
pub(crate) fn crates_with(sh: &Shell, path: &str) -> Result<Vec<String>> {
    Ok(sh
        .read_dir(root().join("crates"))?
        .iter()
        .filter(|dir| dir.join(path).exists())
        .filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned()))
        .collect())
}
