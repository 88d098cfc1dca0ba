//! The map against the standard one, through enough growing and shrinking for three levels.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::map::Map;

fn assert_alike(map: &Map<u64, u64>, plain: &BTreeMap<u64, u64>, key: u64) {
    let pair = |(key, value): (&u64, &u64)| (*key, *value);
    assert_eq!((map.len(), map.get(&key)), (plain.len(), plain.get(&key)));
    assert_eq!(map.first().copied(), plain.first_key_value().map(pair));
    assert_eq!(map.last().copied(), plain.last_key_value().map(pair));
    assert_eq!(map.before(&key).copied(), plain.range(..key).next_back().map(pair));
    assert_eq!(map.after(&key).copied(), plain.range(key + 1..).next().map(pair));
    for start in [Included(&key), Excluded(&key)] {
        let expected = plain.range((start, Unbounded)).map(pair);
        assert!(map.iter_from(start).copied().take(3).eq(expected.take(3)));
    }
}

#[test]
fn it_agrees_with_a_plain_map_and_its_clones_stay_as_they_were() {
    const SIZE: u64 = 4000;
    let orders: [fn(u64) -> u64; 3] = [|at| at, |at| SIZE - at, |at| at * 2_654_435_761 % 3001];
    for (joining, leaving) in orders.into_iter().flat_map(|a| orders.map(|b| (a, b))) {
        let (mut map, mut plain, mut clones) = (Map::default(), BTreeMap::new(), Vec::new());
        for step in 0..2 * SIZE {
            let (one, other) = (joining(step % SIZE), leaving(step % SIZE));
            if step < SIZE || step % 7 == 0 {
                assert_eq!(map.add(&one, step), !plain.contains_key(&one));
                *plain.entry(one).or_insert(step) += 1;
                *map.get_mut(&one).unwrap() += 1;
            }
            if step >= SIZE || step % 7 == 0 {
                assert_eq!(map.remove_if(&other, |_| false), None);
                assert_eq!(map.remove(&other), plain.remove(&other));
            }
            [one, other].into_iter().for_each(|key| assert_alike(&map, &plain, key));
            clones.extend((step % 500 == 0).then(|| (map.clone(), plain.clone())));
        }
        for key in plain.into_keys() {
            assert!(map.remove(&key).is_some());
        }
        assert_alike(&map, &BTreeMap::new(), 0);
        for (map, plain) in clones {
            assert!(map.iter().copied().eq(plain));
        }
    }
}

#[test]
fn keys_that_rise_can_be_pushed() {
    let mut map = Map::default();
    (0..2000).for_each(|key| map.push(2 * key, key));
    let plain = (0..2000).map(|key| (2 * key, key)).collect();
    (0..4001).for_each(|key| assert_alike(&map, &plain, key));
}
