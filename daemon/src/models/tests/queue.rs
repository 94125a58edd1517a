//! Who runs beside whom, and who waits.

use std::{cell::Cell, pin::pin};

use futures_util::FutureExt;

use super::*;

fn ticket(owner: &str, slots: u32) -> Ticket {
    let (window, slots) = (Some(1600), Some(slots));
    Ticket {
        owner: owner.into(),
        model: "m".into(),
        tokens: 100,
        alone: false,
        parallel: None,
        probe: Arc::new(Probe {
            window,
            slots,
            unloads: true,
            ..Probe::default()
        }),
    }
}

fn at_once(queue: &Queue, ticket: Ticket) -> Option<Permit> {
    queue.enter(ticket, || ()).now_or_never()
}

#[test]
fn who_may_run_beside_a_call_and_between_two() {
    #[track_caller]
    fn check(scales: bool, slots: u32, change: fn(&mut Ticket), expected: [bool; 2]) {
        let queue = Queue::new(scales);
        let mut second = ticket("b", slots);
        change(&mut second);
        let first = at_once(&queue, ticket("a", slots)).unwrap();
        let beside = at_once(&queue, second.clone()).is_some();
        let _place = first.reserve();
        assert_eq!([beside, at_once(&queue, second).is_some()], expected);
    }
    check(false, 4, |_| (), [true, true]);
    check(false, 4, |it| it.tokens = 1400, [false, true]);
    check(false, 4, |it| it.alone = true, [false, true]);
    check(false, 4, |it| it.parallel = Some(1), [false, true]);
    check(false, 4, |it| it.model = "other".into(), [false, false]);
    check(false, 1, |_| (), [false, false]);
    check(false, 1, |it| it.parallel = Some(2), [true, true]);
    check(true, 1, |it| it.tokens = 9999, [true, true]);
    check(true, 1, |it| it.parallel = Some(1), [false, true]);
}

#[test]
fn a_turn_passes_those_who_wait_for_it_and_they_keep_their_order() {
    let queue = Queue::new(false);
    let told = Cell::new(0);
    let tell = || told.set(told.get() + 1);
    let place = at_once(&queue, ticket("a", 1)).unwrap().reserve();
    let mut second = pin!(queue.enter(ticket("b", 1), tell));
    let mut third = pin!(queue.enter(ticket("c", 1), tell));
    assert!(second.as_mut().now_or_never().is_none() && third.as_mut().now_or_never().is_none());
    assert_eq!(told.get(), 2);

    drop((at_once(&queue, ticket("a", 1)).unwrap(), place));
    assert!(third.as_mut().now_or_never().is_none());
    drop(second.now_or_never().unwrap());
    assert!(third.now_or_never().is_some());
}

#[test]
fn background_work_yields_to_a_person_who_is_not_told_of_it() {
    let queue = Queue::new(true);
    assert!(queue.has_focus("a"));
    let background = queue
        .enter_background(ticket("a", 4))
        .now_or_never()
        .flatten()
        .unwrap();
    assert!(background.wanted().now_or_never().is_none());
    let mut person = pin!(queue.enter(ticket("b", 4), || panic!("told to wait")));
    assert!(person.as_mut().now_or_never().is_none());
    assert!(background.wanted().now_or_never().is_some());
    drop(background);

    let place = person.now_or_never().unwrap().reserve();
    assert!(!queue.has_focus("a") && queue.has_focus("b"));
    assert!(
        queue
            .enter_background(ticket("a", 4))
            .now_or_never()
            .unwrap()
            .is_none()
    );
    let mut idle = pin!(queue.enter_background(ticket("b", 4)));
    assert!(idle.as_mut().now_or_never().is_none());
    drop(place);
    assert!(idle.now_or_never().unwrap().is_some());
}
