//! Finds the C library and links it; statically by default, so that programs need no search path.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

const HOW_TO_INSTALL: &str = "\
To get liboptim, run this in its repository:

    ./dev build
    .venv/bin/cmake --install build/dev --component library --prefix ~/.local

Then name the folder that holds liboptim.a or liboptim.so, in either of these ways:

    export LIBOPTIM_LIB_DIR=~/.local/lib
    export PKG_CONFIG_PATH=~/.local/lib/pkgconfig";

fn variable(name: &str) -> Option<std::ffi::OsString> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty())
}

fn find_folder() -> Result<PathBuf, String> {
    if let Some(folder) = variable("LIBOPTIM_LIB_DIR").map(PathBuf::from) {
        if folder.is_relative() {
            let folder = folder.display();
            return Err(format!("LIBOPTIM_LIB_DIR must be an absolute path, not {folder}"));
        }
        return Ok(folder);
    }
    pkg_config::Config::new()
        .atleast_version(env!("CARGO_PKG_VERSION"))
        .cargo_metadata(false)
        .probe("liboptim")
        .and_then(|_| pkg_config::get_variable("liboptim", "libdir"))
        .map(PathBuf::from)
        .map_err(|cause| format!("LIBOPTIM_LIB_DIR is not set, and pkg-config failed:\n{cause}"))
}

fn link() -> Result<(), String> {
    let folder = find_folder()?;
    let (file, libraries): (_, &[_]) = match variable("LIBOPTIM_LINK") {
        Some(kind) if kind == "shared" => ("liboptim.so", &["dylib=optim"]),
        Some(kind) if kind != "static" => {
            let kind = kind.display();
            return Err(format!("LIBOPTIM_LINK must be static or shared, not {kind}"));
        }
        _ => ("liboptim.a", &["static=optim", "dylib=stdc++"]),
    };
    let path = folder.join(file);
    if !path.is_file() {
        let path = path.display();
        return Err(format!("{path} does not exist (LIBOPTIM_LINK chooses static or shared)"));
    }
    println!("cargo::rerun-if-changed={}", path.display());
    println!("cargo::rustc-link-search=native={}", folder.display());
    for library in libraries {
        println!("cargo::rustc-link-lib={library}");
    }
    Ok(())
}

fn main() -> ExitCode {
    // docs.rs has no C library, and links nothing.
    if variable("DOCS_RS").is_none()
        && let Err(cause) = link()
    {
        eprintln!("Cannot link liboptim: {cause}\n\n{HOW_TO_INSTALL}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
