//! A stand-in for the `_bulk` API, which keeps a document once under its id.

use std::sync::{Arc, Mutex, MutexGuard};

use ringlog_config::written::IndexMap;
use serde_json::{Value, json};

use super::{HttpRequest, HttpServer, Reply};

/// Given the index and the document, the status and the type of an error.
type Judge = Box<dyn FnMut(&str, &Value) -> Option<(u16, &'static str)> + Send>;

pub struct Bulk {
    pub server: HttpServer,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By index and id.
    pub documents: IndexMap<(String, String), Value>,
    pub conflicts: u64,
    /// It stores what it gets, and never says so.
    pub is_mute: bool,
    judge: Option<Judge>,
}

impl Bulk {
    pub fn start(port: u16) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let theirs = state.clone();
        Bulk { server: HttpServer::start(port, move |request| theirs.lock().unwrap().handle(request)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn judge_with(&self, judge: impl FnMut(&str, &Value) -> Option<(u16, &'static str)> + Send + 'static) {
        self.state().judge = Some(Box::new(judge));
    }

    pub fn messages(&self) -> Vec<String> {
        self.state().documents.values().map(|document| document["msg"].as_str().unwrap().to_owned()).collect()
    }

    pub fn indexes(&self) -> Vec<String> {
        self.state().documents.keys().map(|(index, _)| index.clone()).collect()
    }
}

impl State {
    fn handle(&mut self, request: &HttpRequest) -> Reply {
        assert!(request.method == "POST" && request.target.contains("/_bulk?"), "{}", request.target);
        assert_eq!(request.header("content-type"), "application/x-ndjson");
        let lines = Vec::from_iter(request.text().strip_suffix('\n').expect("a final newline").split('\n'));
        let items = Vec::from_iter(lines.chunks(2).map(|pair| self.create(pair[0], pair[1])));
        let errors = items.iter().any(|item| item["create"]["status"] != 201);
        if self.is_mute { Reply::Hang } else { Reply::with(200, json!({"errors": errors, "items": items}).to_string()) }
    }

    fn create(&mut self, action: &str, document: &str) -> Value {
        let (action, document): (Value, Value) = (action.parse().unwrap(), document.parse().unwrap());
        assert_eq!(action["create"].as_object().unwrap().len(), 2, "{action}");
        let [index, id] = ["_index", "_id"].map(|key| action["create"][key].as_str().unwrap().to_owned());
        let refusal = self.judge.as_mut().and_then(|judge| judge(&index, &document));
        let is_known = self.documents.contains_key(&(index.clone(), id.clone()));
        self.conflicts += u64::from(is_known);
        if let Some((status, kind)) = refusal.or(is_known.then_some((409, "version_conflict_engine_exception"))) {
            return json!({"create": {"status": status, "error": {"type": kind, "reason": format!("in [{index}]")}}});
        }
        self.documents.insert((index, id), document);
        json!({"create": {"status": 201}})
    }
}
