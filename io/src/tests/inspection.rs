//! Traces, forks, and the calls that look at the simulated disk from outside.

use std::io::ErrorKind::*;

use super::{contents, failure, p, sim, sim_with_file};
use crate::{Fault, FileOp, Mount, Runner, TraceEntry, Work};

#[test]
fn inspection_and_damage_pass_by_faults_and_limits() {
    let (sim, file) = sim_with_file(0, b"old");
    let operations = sim.operations();
    sim.inject(Fault::panic());
    sim.set_capacity(Some(0));
    sim.write("f", [0, 0, 0]).unwrap();
    sim.write("x/y/z", "deep").unwrap();
    sim.flip_bit("/f", 1, 7).unwrap();
    sim.truncate("./f", 2).unwrap();
    assert_eq!(sim.files(), [p("/f"), p("/x/y/z")]);
    assert_eq!(sim.read("x/y/z").unwrap(), b"deep");
    sim.remove("x/y/z").unwrap();

    assert_eq!(failure(sim.read("x/y/z")), Some(NotFound));
    assert_eq!(failure(sim.write("x", "")), Some(IsADirectory));
    assert_eq!(failure(sim.write("f/g/h", "")), Some(NotADirectory));
    assert_eq!(failure(sim.flip_bit("f", 2, 0)), Some(UnexpectedEof));
    assert_eq!(failure(sim.flip_bit("f", 0, 8)), Some(InvalidInput));
    assert_eq!(sim.operations(), operations);
    sim.clear_faults();
    assert_eq!(contents(&*file), [0, 0x80]);
}

#[test]
fn a_fork_has_the_disk_and_the_limits_but_not_the_process() {
    let (sim, file) = sim_with_file(0, b"a");
    sim.set_capacity(Some(1));
    sim.inject(Fault::panic().on(FileOp::Create));
    let fork = sim.fork(1);
    file.write_at(b"b", 0).unwrap();
    assert_eq!((fork.read("f").unwrap(), fork.open_files()), (b"a".into(), 0));
    let other = fork.mount().create(p("g")).unwrap();
    assert_eq!(failure(other.write_at(b"x", 0)), Some(StorageFull));
    assert_eq!(sim.files(), [p("/f")]);
}

#[test]
fn a_trace_has_every_operation_with_its_outcome() {
    let (sim, file) = sim_with_file(0, b"");
    assert_eq!(sim.trace(), []);
    let before = sim.operations();
    sim.start_trace();
    file.write_at(b"ab", 3).unwrap();
    file.write_at(b"ac", 3).unwrap();
    sim.mount().rename(p("x"), p("y")).unwrap_err();

    let [first, second, rename] = sim.trace().try_into().unwrap();
    assert_eq!(sim.operations() - before, 3);
    assert_eq!((first.op, &*first.path, first.offset, first.len), (FileOp::Write, p("/f"), 3, 2));
    assert_ne!(first.hash, second.hash);
    assert_eq!((rename.target.as_deref(), rename.error), (Some(p("/y")), Some(NotFound)));
}

/// Eight tasks append to their files, past a hold and some faults, until the power fails.
async fn busy_run(seed: u64) -> (Vec<TraceEntry>, Vec<Vec<u8>>) {
    let (sim, volume) = sim(seed);
    let runner = Runner::new(volume.clone(), tokio::runtime::Handle::current());
    sim.start_trace();
    sim.inject(Fault::short_write().probability(0.1));
    sim.inject(Fault::power_loss().nth(150));
    let hold = sim.hold(Work::Log);
    let mut tasks = tokio::task::JoinSet::new();
    for id in 0..8 {
        let file = std::sync::Arc::new(volume.create(p(&id.to_string())).unwrap());
        let runner = runner.clone();
        tasks.spawn(async move {
            for at in 0..20 {
                let file = file.clone();
                let write = move |_: &()| file.write_at(&[id; 300], at * 300).is_ok();
                runner.run(Work::Log, || Some(()), write).await.unwrap();
            }
        });
    }
    hold.reached().await;
    hold.release();
    tasks.join_all().await;
    (sim.trace(), sim.files().iter().map(|path| sim.read(path).unwrap()).collect())
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_a_run_and_another_seed_does_not() {
    for seed in 0..20 {
        let run = busy_run(seed).await;
        assert_eq!(run.0.len(), 150, "seed {seed}");
        assert!(run == busy_run(seed).await, "seed {seed}");
        assert!(run.0 != busy_run(seed + 1).await.0, "seed {seed}");
    }
}
