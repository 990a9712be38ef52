//! A bad index is reported to whoever reads what came of it.

use heapwise_core::{Error, Readback, Tensor, compile, nn};

use super::vector;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    each_op_reports_its_own,
    a_program_reports_only_the_run_that_had_one,
    one_among_many_is_reported_in_any_order
];

#[track_caller]
fn assert_bad<T: std::fmt::Debug>(outcome: Result<T, Error>, name: &str) {
    assert!(matches!(outcome, Err(Error::BadIndex { op, .. }) if op == name), "{outcome:?}");
}

fn each_op_reports_its_own(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, two) = (vector(&device, &[1f32, 2.0, 3.0])?, vector(&device, &[10f32, 20.0])?);
    for bad in [3, -4, i64::MAX, i64::MIN, 1 << 32] {
        let ids = vector(&device, &[0, bad])?;
        let results: [(_, _, &[f32]); 7] = [
            ("embedding", nn::embedding(&x.reshape(&[3, 1])?, &ids)?, &[1.0, 0.0]),
            ("take", x.take(&ids, 0)?, &[1.0, 0.0]),
            ("take_along_axis", x.take_along_axis(&ids, 0)?, &[1.0, 0.0]),
            ("scatter", x.scatter(&ids, &two, 0)?, &[10.0, 2.0, 3.0]),
            ("scatter_add", x.scatter_add(&ids, &two, 0)?, &[11.0, 2.0, 3.0]),
            ("index_copy", x.index_copy(&ids, &two, 0)?, &[10.0, 2.0, 3.0]),
            ("index_add", x.index_add(&ids, &two, 0)?, &[11.0, 2.0, 3.0]),
        ];
        for (op, result, ignored) in results {
            assert_bad(result.to_vec::<f32>(), op);
            assert_bad(result.add(1)?.sum(.., false)?.to_vec::<f32>(), op);
            assert_eq!(result.ignoring_bad_indices().to_vec::<f32>()?, ignored, "{op} at {bad}");
        }
    }
    assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    Ok(())
}

/// A flag stands for another that it is known to cover, and forgets those of long ago.
fn one_among_many_is_reported_in_any_order(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, mut random) = (vector(&device, &[0f32])?, fastrand::Rng::with_seed(1));
    let take = |id: i32| Ok::<_, Error>((x.take(&vector(&device, &[id])?, 0)?, id != 0));
    let mut all = vec![take(1)?];
    for _ in 0..100 {
        all.push(take(0)?);
        for _ in 0..2 {
            let [(a, is_bad), (b, is_other_bad)] =
                [(); 2].map(|()| &all[random.usize(..all.len())]);
            all.push((a.add(b)?, *is_bad || *is_other_bad));
        }
    }
    assert!((10..200).contains(&all.iter().filter(|(_, is_bad)| *is_bad).count()));
    for (tensor, is_bad) in all {
        assert_eq!(tensor.to_vec::<f32>().is_err(), is_bad);
    }
    Ok(())
}

fn a_program_reports_only_the_run_that_had_one(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, id) = (vector(&device, &[5, 6])?, |id: i32| vector(&device, &[id]));
    let take = |ids: &[Tensor], _: &mut [Tensor]| Ok(vec![x.take(&ids[0], 0)?.add(1)?]);
    let (mut program, mut readback) = (compile(&[id(0)?], &[], take)?, Readback::new(&device));
    for (index, expected) in [(1, Some(7)), (2, None), (0, Some(6)), (-3, None), (-1, Some(7))] {
        let output = &program.run(&[id(index)?], &mut [])?[0];
        let queued = readback.start(&[output]).and_then(|()| readback.wait());
        for read in [queued.and_then(|()| Ok(readback.get::<i32>(0)?.to_vec())), output.to_vec()] {
            match expected {
                Some(value) => assert_eq!(read?, [value]),
                None => assert_bad(read, "take"),
            }
        }
    }
    Ok(())
}
