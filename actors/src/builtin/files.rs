//! The `fs.*` tools: one real folder, which agents see as `/sandbox`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::json;

use crate::policy::Rule;
use crate::protocol::json::{self, Raw};
use crate::types::decision::Decision;
use crate::types::tool::{Failure, Listing, Reply, Request, ToolServer};
use crate::util::paths;

pub(crate) const ROOT: &str = "/sandbox";
const OUTSIDE_ROOT_MESSAGE: &str = "path must be under /sandbox";
const MAX_FILE_BYTES: u64 = 8 * 1024 * 1024;
/// Without this flag, opening a FIFO would block a thread forever.
const NONBLOCK: i32 = rustix::fs::OFlags::NONBLOCK.bits() as i32;

pub(crate) fn definitions() -> Vec<Raw> {
    let path = json!({"type": "string", "description": "The file's name or path"});
    let folder = json!({"type": "string", "description": "The folder's name or path; \".\" is the top folder"});
    let tool = |name, description, properties, required: &[&str], read_only: bool| {
        json::raw(&json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": read_only, "idempotentHint": true, "openWorldHint": false},
        }))
    };
    vec![
        tool("list_dir", "List the names of the files in a folder", json!({"path": folder}), &[], true),
        tool("read_file", "Read what is in a text file", json!({"path": path}), &["path"], true),
        tool(
            "write_file",
            "Save text in a file, which is created or replaced",
            json!({"path": path, "content": {"type": "string"}}),
            &["path", "content"],
            false,
        ),
    ]
}

/// The default rules for these tools, whichever server provides them.
pub(crate) fn default_rules() -> Vec<Rule> {
    vec![
        Rule::new(Decision::Block)
            .tool("*")
            .when("has(args.path) && !args.path.under('/sandbox')")
            .reason(OUTSIDE_ROOT_MESSAGE)
            .id("P-SANDBOX-001")
            .control("C-SANDBOX-BOUNDARY"),
        Rule::new(Decision::Allow).tool("*.list_dir").reason("Directory listing allowed"),
        Rule::new(Decision::Block)
            .tool("*.read_file")
            .when("has(args.path) && args.path.lowerAscii().glob('**/{*.env,.env.*,*.key,*.pem}')")
            .reason("Access to secret file denied"),
        Rule::new(Decision::Allow).tool("*.read_file").reason("File read allowed"),
        Rule::new(Decision::ApprovalRequired).tool("*.write_file").risk(0.7).reason("Write requires approval"),
    ]
}

#[derive(Clone)]
pub(crate) struct Files {
    pub folder: Arc<Path>,
    /// Sentinel's own data and config files. The tools cannot access them even if they are inside the folder.
    pub hidden: Arc<[PathBuf]>,
}

#[derive(Deserialize)]
struct Parameters {
    path: Option<String>,
    content: Option<String>,
}

impl Files {
    fn run(&self, tool: &str, Parameters { path, content }: Parameters) -> Result<String, String> {
        let path =
            path.or_else(|| (tool == "list_dir").then(|| ROOT.into())).ok_or("the argument \"path\" is required")?;
        let shown = paths::resolve(ROOT, &path);
        let inner = Path::new(".").join(paths::within(&shown, ROOT).ok_or(OUTSIDE_ROOT_MESSAGE)?);
        let done = self.open(&inner).and_then(|folder| match (tool, content) {
            ("list_dir", _) => list(&folder, &inner),
            ("read_file", _) => read(&folder, &inner),
            (_, Some(content)) => {
                write(&folder, &inner, &content).map(|()| format!("Wrote {} bytes to {shown}", content.len()))
            }
            (_, None) => Err(io::Error::other("the argument \"content\" is required")),
        });
        done.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory if tool == "list_dir" => {
                format!("{shown} is not a folder; read a file with read_file")
            }
            _ => format!("{shown}: {error}"),
        })
    }

    /// Opens the folder, after checking that `inner` has no symbolic link and is not one of Sentinel's own files.
    fn open(&self, inner: &Path) -> io::Result<Dir> {
        std::fs::create_dir_all(&self.folder)?;
        let folder = Dir::open_ambient_dir(&self.folder, cap_std::ambient_authority())?;
        // A symbolic link would give a file a second path, which rules about the first path would not match.
        if inner.ancestors().any(|step| folder.symlink_metadata(step).is_ok_and(|found| found.is_symlink())) {
            return Err(io::Error::other("symbolic links are not followed"));
        }
        let real =
            self.folder.canonicalize()?.join(inner).components().collect::<PathBuf>().to_string_lossy().to_lowercase();
        let covers = |hidden: &PathBuf| {
            let hidden = hidden.canonicalize().unwrap_or_else(|_| hidden.clone()).to_string_lossy().to_lowercase();
            // SQLite keeps `-wal` and `-shm` files beside a database.
            real.strip_prefix(&hidden)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || ["-wal", "-shm"].contains(&rest))
        };
        if self.hidden.iter().any(covers) {
            return Err(io::Error::other("Sentinel's own files are out of reach"));
        }
        Ok(folder)
    }
}

fn list(folder: &Dir, path: &Path) -> io::Result<String> {
    let names = folder.read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(json::text(&names))
}

fn open_regular(folder: &Dir, path: &Path, options: &mut OpenOptions) -> io::Result<cap_std::fs::File> {
    let file = folder.open_with(path, options.custom_flags(NONBLOCK))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

fn read(folder: &Dir, path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if open_regular(folder, path, OpenOptions::new().read(true))?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?
        as u64
        > MAX_FILE_BYTES
    {
        return Err(io::Error::other(format!("the file is larger than the limit of {MAX_FILE_BYTES} bytes")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("the file is not UTF-8 text"))
}

fn write(folder: &Dir, path: &Path, content: &str) -> io::Result<()> {
    path.parent().into_iter().try_for_each(|parent| folder.create_dir_all(parent))?;
    open_regular(folder, path, OpenOptions::new().write(true).create(true).truncate(true))?
        .write_all(content.as_bytes())
}

impl ToolServer for Files {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Ok(Listing { tools: definitions(), ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        let files = self.clone();
        let work = move || {
            let parameters =
                request.payload.arguments.parse().map_err(|_| "\"path\" and \"content\" must be strings".to_owned());
            parameters
                .and_then(|parameters| files.run(&request.name, parameters))
                .map_or_else(|why| Reply::tool_error(&why), |text| Reply::text(&text))
        };
        Box::pin(async { tokio::task::spawn_blocking(work).await.map_err(|error| Failure::Lost(error.to_string())) })
    }
}
