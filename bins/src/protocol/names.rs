use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum NameRequest {}

#[derive(Debug, Serialize, Deserialize)]
pub enum NameOrder {}

#[derive(Debug, Serialize, Deserialize)]
pub enum NameReport {}
