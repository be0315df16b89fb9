//! The results of one benchmark binary, kept in the build directory for the report.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::measure::in_build_folder;
use crate::{Comparison, Row};

pub struct Group {
    name: String,
    rows: Vec<Row>,
}

impl Group {
    /// `name` is the name of the binary.
    pub fn new(name: &str) -> Group {
        Group { name: name.into(), rows: Vec::new() }
    }

    /// Runs a comparison and prints its result.
    pub fn add(&mut self, comparison: Comparison<'_>) {
        self.add_row(comparison.run());
    }

    /// Adds and prints a finished row. This is for measurements in which contenders cannot take turns.
    pub fn add_row(&mut self, row: Row) {
        eprintln!("{row}");
        self.rows.push(row);
    }

    pub fn save(self) -> Result<()> {
        let path = results(&self.name);
        fs::write(&path, serde_json::to_vec_pretty(&self.rows)?).with_context(|| format!("write {}", path.display()))
    }

    /// The rows that the group `name` saved last.
    pub fn load(name: &str) -> Result<Vec<Row>> {
        let json = fs::read(results(name)).with_context(|| format!("no results; run `benches/run {name}`"))?;
        Ok(serde_json::from_slice(&json)?)
    }
}

fn results(group: &str) -> PathBuf {
    in_build_folder(&format!("{group}.results.json"))
}
