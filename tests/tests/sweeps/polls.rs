//! What the sweeps over a future's polls start from, and how they count.

use ebbdb::Durability;

use crate::sweeps::case::{case, seed};
use crate::sweeps::client::Client;
use crate::sweeps::workload::{Step, WORKLOAD, Writes, first_life};

/// The workload up to its crash, without its checkpoint.
pub fn crashed_disk() -> Client {
    case("the fixture", async {
        let mut client = Client::new();
        let mut steps = WORKLOAD[..first_life().len() + 2].to_vec();
        steps.retain(|step| !matches!(step, Step::Checkpoint));
        client.run(&steps).await.unwrap();
        client.expect(client.state().clone());
        client
    })
}

/// An open database with tables, a memtable and a cold cache.
pub async fn open(disk: &Client) -> Client {
    let mut client = disk.fork(seed());
    client.run(&[Step::Open, Writes::new(1).one(Durability::Process)]).await.unwrap();
    client
}

/// Runs `attempt` with 0, 1, 2... polls, until it says that its future has finished.
pub fn sweep(name: &str, attempt: impl AsyncFn(usize) -> bool) {
    let finishes = |&polls: &usize| case(&format!("{name}, after {polls} polls"), attempt(polls));
    println!("{name}: {} polls", (0..).find(finishes).unwrap());
}
