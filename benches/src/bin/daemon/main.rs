//! The daemon: how soon it repairs and locks the table and notices a broken path, how it grows with the plan, and what it
//! costs while idle.

mod idle;
mod loss;
mod repair;
mod scale;

use twinat_bench::Group;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("daemon");
    repair::damage(&mut group);
    repair::restart(&mut group);
    loss::time_to_log(&mut group);
    scale::growth(&mut group);
    idle::usage(&mut group);
    idle::foreign_changes(&mut group);
    group.save()
}
