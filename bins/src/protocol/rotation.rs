use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum RotationRequest {}

#[derive(Debug, Serialize, Deserialize)]
pub enum RotationOrder {}
