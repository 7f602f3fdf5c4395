//! A target directory is filled, and stays the directory that it was.

use std::ops::ControlFlow;

use futures_util::FutureExt;

use super::call::Call;
use super::*;

#[cfg(unix)]
#[tokio::test]
async fn a_target_keeps_its_inode_and_mode_also_behind_a_link() {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
    for (call, is_linked) in Call::BOTH.into_iter().flat_map(|call| [(call, false), (call, true)]) {
        let scene = Scene::new().await;
        let link = scene.root.path().join("link");
        fs::DirBuilder::new().mode(0o700).create(&scene.new).unwrap();
        symlink("new", &link).unwrap();
        // While it is open, its number cannot go to a new directory.
        let given = fs::File::open(&scene.new).unwrap();
        call.run(&scene, if is_linked { &link } else { &scene.new }).await.unwrap();
        let found = fs::metadata(&scene.new).unwrap();
        assert_eq!((found.ino(), found.mode() & 0o777), (given.metadata().unwrap().ino(), 0o700));
        assert!(link.is_symlink());
        call.assert_whole(&link).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_that_leads_nowhere_is_refused() {
    let scene = Scene::new().await;
    std::os::unix::fs::symlink("unmounted", &scene.new).unwrap();
    for call in Call::BOTH {
        let error = call.run(&scene, &scene.new).await.unwrap_err();
        assert!(matches!(&error, Error::BadTarget { reason, .. } if reason.contains("link")));
        assert_eq!(image(scene.root.path()).len(), 2);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a mount namespace"]
async fn a_mounted_volume_is_filled() {
    const VOLUME: &str = "EBBDB_TEST_VOLUME";
    if let Some(volume) = std::env::var_os(VOLUME).map(PathBuf::from) {
        let scene = Scene::new().await;
        for call in Call::BOTH {
            call.run(&scene, &volume).await.unwrap();
            call.assert_whole(&volume).await;
            image(&volume).into_keys().for_each(|path| fs::remove_file(path).unwrap());
        }
        return println!("{VOLUME}");
    }
    let volume = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs none "${VOLUME}" && exec "$@""#);
    let output = std::process::Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["a_mounted_volume_is_filled", "--ignored", "--nocapture"])
        .env(VOLUME, volume.path())
        .output()
        .unwrap();
    let [said, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && said.contains(VOLUME), "{errors}");
}

#[tokio::test]
async fn a_fresh_ext4_volume_counts_as_empty() {
    for call in Call::BOTH {
        let scene = Scene::new().await;
        fs::create_dir_all(scene.new.join("lost+found")).unwrap();
        call.run(&scene, &scene.new).await.unwrap();
        call.assert_whole(&scene.new).await;
        assert!(scene.new.join("lost+found").is_dir());
    }
}

#[tokio::test]
async fn a_target_is_empty_again_after_a_stop() {
    for call in Call::BOTH {
        let scene = Scene::new().await;
        fs::create_dir(&scene.new).unwrap();
        let stopped = call.run_with(&scene.old, &scene.new, |_| ControlFlow::Break(())).await;
        assert!(matches!(stopped, Err(Error::Stopped)));
        assert_eq!((image(&scene.new).len(), image(scene.root.path()).len()), (0, 2));
    }
}

#[tokio::test]
async fn a_second_call_is_refused_while_the_first_lives() {
    for (call, exists) in Call::BOTH.into_iter().flat_map(|call| [(call, false), (call, true)]) {
        let scene = Scene::new().await;
        if exists {
            fs::create_dir(&scene.new).unwrap();
        }
        let others = async {
            // Under another spelling only the file lock stops it, as it does in another process.
            for target in [&scene.new, &scene.old.join("../new")] {
                assert!(matches!(call.run(&scene, target).await, Err(Error::Locked { .. })));
            }
        };
        call.interrupt(&scene, others).await;
        call.run(&scene, &scene.new).await.unwrap();
        call.assert_whole(&scene.new).await;
    }
}

#[tokio::test]
async fn a_call_that_is_dropped_at_any_await_is_not_in_the_way_of_the_next() {
    for call in Call::BOTH {
        let scene = Scene::new().await;
        for polls in 1.. {
            let target = scene.new.join(polls.to_string());
            fs::create_dir_all(&target).unwrap();
            let (mut first, mut left) = (Box::pin(call.run(&scene, &target)), 1..polls);
            let outcome = std::future::poll_fn(move |context| match first.poll_unpin(context) {
                polled if polled.is_pending() && left.next().is_none() => None.into(),
                polled => polled.map(Some),
            });
            if let Some(outcome) = outcome.await {
                assert_eq!(outcome.unwrap().pairs, 400);
                break;
            }
            // The dropped call's last job may still complete the target.
            let second = call.run(&scene, &target).await;
            assert!(matches!(second, Ok(_) | Err(Error::BadTarget { .. })), "{second:?}");
            call.assert_whole(&target).await;
        }
    }
}

#[tokio::test]
async fn a_file_that_turns_up_in_the_target_is_kept() {
    for (call, name) in [(Call::Import, "MANIFEST.ebb"), (Call::Export, "000002.ldb")] {
        for exists in [false, true] {
            let scene = Scene::new().await;
            if exists {
                fs::create_dir(&scene.new).unwrap();
            }
            let file = scene.new.join(name);
            let intrude = |_| {
                fs::create_dir_all(&scene.new).and_then(|()| fs::write(&file, "mine")).unwrap();
                ControlFlow::Continue(())
            };
            let outcome = call.run_with(&scene.old, &scene.new, intrude).await;
            assert!(matches!(outcome, Err(Error::BadTarget { .. })), "{outcome:?}");
            assert_eq!(image(&scene.new), [(file, b"mine".to_vec())].into());
        }
    }
}

#[tokio::test]
async fn an_unfinished_target_with_a_strangers_file_is_refused() {
    for (call, name) in [(Call::Import, "000077.ebt"), (Call::Export, "000077.ldb")] {
        let scene = Scene::new().await;
        fs::create_dir(&scene.new).unwrap();
        call.interrupt(&scene, async { fs::write(scene.new.join(name), "mine").unwrap() }).await;
        let error = call.run(&scene, &scene.new).await.unwrap_err();
        assert!(matches!(&error, Error::BadTarget { reason, .. } if reason.contains(name)));
        assert_eq!(fs::read(scene.new.join(name)).unwrap(), b"mine");
    }
}

#[tokio::test]
async fn what_was_staged_beside_a_missing_target_is_cleared_once_that_exists() {
    let scene = Scene::new().await;
    Call::Export.interrupt(&scene, async {}).await;
    fs::create_dir(&scene.new).unwrap();
    assert_eq!(image(scene.root.path()).len(), 3);
    Call::Export.run(&scene, &scene.new).await.unwrap();
    assert_eq!(image(scene.root.path()).len(), 2);
}

#[tokio::test]
async fn an_unfinished_export_is_not_imported() {
    let scene = Scene::new().await;
    fs::create_dir(&scene.new).unwrap();
    Call::Export.interrupt(&scene, async {}).await;
    let error = import(&scene.new, scene.root.path().join("back")).await.unwrap_err();
    assert!(matches!(&error, Error::Incompatible { reason, .. } if reason.contains("unfinished")));
}

#[tokio::test]
async fn an_unfinished_import_is_refused_until_it_is_destroyed() {
    let scene = Scene::new().await;
    fs::create_dir(&scene.new).unwrap();
    Call::Import.interrupt(&scene, async {}).await;
    let error = Db::open(&scene.new).await.unwrap_err();
    assert!(error.to_string().contains("unfinished"), "{error}");
    Db::destroy(&scene.new).await.unwrap();
    assert_eq!(Db::open(&scene.new).await.unwrap().iter().try_next().await.unwrap(), None);
}

#[cfg(unix)]
#[tokio::test]
async fn copies_of_a_private_database_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    for targets_exist in [false, true] {
        let scene = Scene::new().await;
        let back = scene.root.path().join("back");
        set_mode(&scene.old, 0o700);
        for target in [&scene.new, &back].into_iter().filter(|_| targets_exist) {
            fs::create_dir(target).unwrap();
            set_mode(target, 0o755);
        }
        import(&scene.old, &scene.new).await.unwrap();
        let db = Db::open(&scene.new).await.unwrap();
        export(&db, &back).await.unwrap();
        for target in [&scene.new, &back] {
            assert_eq!(mode(target), if targets_exist { 0o755 } else { 0o700 });
            assert!(
                !targets_exist || image(target).keys().all(|file| mode(file) & 0o077 == 0),
                "{target:?}"
            );
        }
    }
}
