//! A file destination.

use ringlog_plan::{FileReaders, FileTarget, Naming, Retention, Rotation};

use super::{Context, absolute_pattern, limits};
use crate::error::{At, Error, Result};
use crate::written::{File, Interval, Mode, ReadableBy, Rotate, Size};

/// What logrotate's stock configs keep.
const EXTERNAL_KEEP: u32 = 4;

pub(super) fn check(context: &Context, file: &File) -> Result<FileTarget> {
    let path = absolute_pattern(&file.path, |directory| File::literal(directory.as_ref()).path)?;
    let mode = file.mode.unwrap_or(Mode(if file.readable_by.is_some() { 0o600 } else { 0o640 }));
    let rotate = file.rotate.as_ref().map(rotation).transpose().at(&["rotate"])?;
    let target = FileTarget {
        path: path.parse::<ringlog_syslog::PathTemplate>().at(&["path"])?,
        ownership: context.accounts.ownership(&file.owner, &file.group, mode)?,
        folders: context.accounts.access(
            ("directory_owner", &file.folder_owner),
            ("directory_group", &file.folder_group),
            file.folder_mode.map_or(0o755, |Mode(bits)| bits),
        )?,
        readers: readers(context, file)?,
        sync: file.sync,
        rotate,
        max_open: limits::OPEN_FILES.or("max_open", file.max_open, 32_768)?,
        max_created: limits::COUNT.or("max_created", file.max_created, 50_000)?,
        max_size: limits::FILE_SIZE.if_set("max_size", file.max_size)?.map(|Size(bytes)| bytes),
        index: file.index || file.seal,
        seal: Some(retention(file, rotate)?).filter(|_| file.seal),
    };
    if target.max_size.zip(target.rotate.and_then(|rotate| rotate.size)).is_some_and(|(most, size)| most < size) {
        let error = Error::new("the file stops growing before it is large enough to be rotated");
        return Err(error.hint("raise `max_size` above the rotation's `size`").at(&["max_size"]));
    }
    if rotate.is_some_and(|rotate| rotate.naming == Naming::Numbered) && target.path.fixed().is_none() {
        let error = Error::new("with numbered names, the file of 10.0.0.1 would pass for a rotated one of 10.0.0");
        return Err(error.hint("remove `naming`, or use a path with no fields").at(&["rotate", "naming"]));
    }
    Ok(target)
}

fn retention(file: &File, rotation: Option<Rotation>) -> Result<Retention> {
    let Some(Rotation { keep, max_age, max_total, compress, .. }) = rotation else {
        let keep = Some(limits::KEEP.or("external_keep", file.external_keep, EXTERNAL_KEEP)?);
        return Ok(Retention { keep, is_external: true, ..Retention::default() });
    };
    if file.external_keep.is_some() {
        let error = Error::new("`external_keep` is for a file that another program rotates, and this has `rotate`");
        return Err(error.hint("set `keep` in `rotate` instead").at(&["external_keep"]));
    }
    let counts_compressed = compress && file.max_size.is_none();
    Ok(Retention { keep, max_age, max_total, counts_compressed, is_external: false })
}

fn readers(context: &Context, file: &File) -> Result<FileReaders> {
    match &file.readable_by {
        None => Ok(FileReaders::None),
        Some(ReadableBy::Users(users)) => {
            limits::USERS.check_length("readable_by", users.len())?;
            context.accounts.readers(users).map(FileReaders::Uids)
        }
        Some(ReadableBy::UidInPath) if file.path.replace("{{", "").contains("{uid}") => Ok(FileReaders::UidInPath),
        Some(ReadableBy::UidInPath) => Err(Error::new("the path has no {uid}")
            .hint("write a path such as \"/var/log/users/{uid}.log\"")
            .at(&["readable_by"])),
    }
}

fn rotation(rotate: &Rotate) -> Result<Rotation> {
    if rotate.naming == Naming::Numbered && rotate.keep.is_none_or(|keep| keep > Rotation::MAX_NUMBERED) {
        let error = Error::new("with numbered names, each rotation renames every rotated file");
        return Err(error.hint(format!("set `keep` to at most {}", Rotation::MAX_NUMBERED)).at(&["naming"]));
    }
    Ok(Rotation {
        size: limits::FILE_SIZE.if_set("size", rotate.size)?.map(|Size(bytes)| bytes),
        every: rotate.every,
        compress: rotate.compress,
        keep: limits::KEEP.if_set("keep", rotate.keep)?,
        max_age: limits::AGE.if_set("max_age", rotate.max_age)?.map(|Interval(time)| time),
        max_total: limits::FILE_SIZE.if_set("max_total", rotate.max_total)?.map(|Size(bytes)| bytes),
        naming: rotate.naming,
        announce: rotate.announce,
    })
}
