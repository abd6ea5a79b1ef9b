//! What the supervisor asks of the planner, the unprivileged process that turns a config into a plan.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use ringlog_plan::Plan;
use ringlog_sys::frozen;
use ringlog_syslog::TablePlace;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq)]
pub enum PlanRequest<'a> {
    /// Read the config's files.
    Read,
    /// Likewise, and refuse TLS files and tables that cannot be used.
    Reload,
    /// Plan a [`Planned::config`] again, so that no edit is taken up which nobody has asked to load.
    Again(&'a str),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Planned {
    pub plan: Plan,
    /// The config as it was read. Only the planner looks inside.
    pub config: String,
    /// The accounts and files that the plan has to do without.
    pub missing: Vec<String>,
    /// The images of the plan's tables, if it has any. [`TableFiles::seal_for`] adds them.
    #[serde(skip)]
    pub tables: Option<Rc<File>>,
}

impl Planned {
    /// This and the next take much code. Not being generic, they are built once, and for size.
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_slice(text.as_bytes())
    }
}

/// It runs in a forked process, and may hang.
pub type Planner = Box<dyn Fn(PlanRequest, &TableFiles) -> Result<Planned, String>>;

/// The files for the tables' images. They are made before the planner is forked, so it passes no descriptor to root.
pub struct TableFiles {
    /// For the planner to fill.
    pub new: File,
    /// Those of the plan in force.
    pub old: Option<Rc<File>>,
    pub old_places: Vec<TablePlace>,
}

impl TableFiles {
    pub fn new(old: Option<Rc<File>>, old_places: &[TablePlace]) -> io::Result<Self> {
        Ok(TableFiles { new: frozen::create("tables")?, old, old_places: old_places.to_vec() })
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.old.as_deref().into_iter().chain([&self.new]).map(AsFd::as_fd).collect()
    }

    /// Nobody can change the images afterwards. Where they are as before, the old file goes on serving.
    pub fn seal_for(self, planned: Planned) -> Result<Planned, String> {
        if planned.plan.tables == self.old_places {
            return Ok(Planned { tables: self.old, ..planned });
        }
        frozen::seal(&self.new).map_err(|error| format!("cannot seal the tables: {error}"))?;
        Ok(Planned { tables: (!planned.plan.tables.is_empty()).then(|| Rc::new(self.new)), ..planned })
    }
}
