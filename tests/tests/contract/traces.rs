//! What ebbdb tells `tracing`.

use ebbdb::Work;
use ebbdb_tests::*;

#[test]
fn each_stage_has_a_span_with_events_and_none_shows_keys_or_values() {
    alone(
        "contract::traces::each_stage_has_a_span_with_events_and_none_shows_keys_or_values",
        || {
            run_paused(async || {
                let tracer = Tracer::install();
                let sim = Sim::new(0);
                let crashed = sim.open().await;
                crashed.put("private", "confidential").await.unwrap();
                sim.fs.crash();

                let db = sim.open().await;
                let hold = sim.fs.hold(Work::Compaction);
                let (_, stalled) = put_until_stalled(&db).await;
                drop(hold);
                stalled.await.unwrap().unwrap();
                db.delete_range("private-a".."private-b").await.unwrap();
                db.compact_range("key-".."private-z").await.unwrap();
                db.put("private", "confidential").await.unwrap();
                sim.spy.fail(TABLE, Call::is_write);
                db.close().await.unwrap_err();

                let traced = tracer.traced();
                for span in ["open", "recovery", "flush", "compaction", "stall", "close"] {
                    assert!(traced.spans.contains(&span), "no span {span}");
                    assert!(
                        traced.events.iter().any(|event| event.1 == Some(span)),
                        "none in {span}"
                    );
                }
                for secret in ["key-", "private", "confidential"] {
                    let as_list = format!("{:?}", secret.as_bytes()).replace(['[', ']'], "");
                    for form in [secret, &as_list, &hex::encode(secret)] {
                        assert!(!traced.text.contains(form), "{form} is in:\n{}", traced.text);
                    }
                }
            });
        },
    );
}
