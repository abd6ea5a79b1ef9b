//! omfile: a file's path, owner, mode and size limit.

use std::path::Path;

use super::params::Params;
use super::script::Script;
use super::{globals, templates};
use crate::dialect::Translation;
use crate::error::{Error, Result};
use crate::written::{File, Id, Input, Mode, Rotate, Size};

const SIZE_LIMIT: &str = "rotation.sizeLimit";
const SIZE_COMMAND: &str = "rotation.sizeLimitCommand";
const SMALLEST_ROTATION: Size = Size(1024);

/// rsyslog creates files as the user and group that it has dropped to.
pub(super) fn with_default_owners(action: &Params, script: &Script) -> Params {
    let keys = [("user", "fileOwner"), ("user", "dirOwner"), ("group", "fileGroup"), ("group", "dirGroup")];
    let list = keys.iter().filter_map(|(kind, key)| Some(globals::dropped_to(script, kind)?.renamed(key))).collect();
    action.or(Some(&Params { list, origin: action.origin.clone() }))
}

pub(super) fn file(params: &Params, script: &Script, notes: &mut Translation) -> Result<File> {
    params.forbid("zipLevel", &["0"], "remove it, and compress the file when it is rotated")?;
    if params.switch("createDirs")? == Some(false) {
        params.note("createDirs", "a missing directory is always created", notes);
    }
    let mode = |params: &Params, name| params.parsed::<Mode>(name, "write it in octal, such as 0640");
    let Mode(umask) = mode(&script.globals, "umask")?.unwrap_or(Mode(0o022));
    let masked =
        |name, default| Ok::<_, Error>(Some(Mode(mode(params, name)?.map_or(default, |Mode(bits)| bits) & !umask)));
    let id = |name: &str| params.text(&format!("{name}Num")).or(params.text(name)).map(Id::from);
    Ok(File {
        path: path(params, script, notes)?,
        owner: id("fileOwner"),
        group: id("fileGroup"),
        mode: masked("fileCreateMode", 0o644)?.filter(|&mode| mode != Mode(0o640)),
        folder_owner: id("dirOwner"),
        folder_group: id("dirGroup"),
        folder_mode: masked("dirCreateMode", 0o700)?.filter(|&mode| mode != Mode(0o755)),
        sync: params.is_on("sync")?,
        rotate: rotation(params, notes)?,
        ..File::default()
    })
}

fn path(params: &Params, script: &Script, notes: &mut Translation) -> Result<String> {
    let Some(template) = params.get("dynaFile") else {
        return Ok(File::literal(Path::new(params.required("file")?.text())).path);
    };
    let path = templates::for_path(script, template)?;
    let is_network = |input: &Input| matches!(input, Input::Udp(_) | Input::Tcp(_) | Input::Relp(_));
    let has_name = ["{host}", "{host:", "{from_host}", "{from_host:"].iter().any(|field| path.contains(field));
    if has_name && notes.config.inputs.values().any(is_network) {
        let difference = "no message waits for DNS, so where the path needs the name of a sender that is not in \
            /etc/hosts, its first lines go to a file named after its address";
        notes.note(&template.origin, difference);
    }
    Ok(path)
}

/// What the command would do with the file cannot be known, so every rotated file is kept.
fn rotation(params: &Params, notes: &mut Translation) -> Result<Option<Rotate>> {
    let command = params.text(SIZE_COMMAND);
    let Some(size) = params.size(SIZE_LIMIT)?.map(|size| Size(size.0.max(SMALLEST_ROTATION.0))) else {
        return Ok(None);
    };
    let instead = command.map_or("writing does not stop".to_owned(), |command| format!("{command:?} is not run"));
    let difference = format!(
        "{instead}; at {size} the file is renamed with the time, and no rotated file is deleted. To limit them, convert \
         the config and set `keep`"
    );
    params.note(SIZE_LIMIT, &difference, notes);
    Ok(Some(Rotate { size: Some(size), ..Rotate::default() }))
}
