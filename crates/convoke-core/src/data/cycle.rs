//! Finds a cycle among names that depend on each other, such as steps or skills.

use indexmap::IndexMap;
use std::collections::HashMap;

/// A cycle among `edges`, with its first name repeated at the end. Names without an entry are ignored.
pub fn find_cycle<'a>(edges: &IndexMap<&'a str, Vec<&'a str>>) -> Option<Vec<&'a str>> {
    // For each name seen: whether it is on the path being followed.
    let mut on_path = HashMap::new();
    for &start in edges.keys() {
        if on_path.contains_key(start) {
            continue;
        }
        on_path.insert(start, true);
        let mut path = vec![(start, edges[start].iter())];
        while let Some((name, rest)) = path.last_mut() {
            match rest.next() {
                None => {
                    on_path.insert(*name, false);
                    path.pop();
                }
                Some(&next) => match (on_path.get(next), edges.get(next)) {
                    (Some(true), _) => {
                        let cycle = path.iter().map(|(name, _)| *name).skip_while(|name| *name != next);
                        return Some(cycle.chain([next]).collect());
                    }
                    (None, Some(onward)) => {
                        on_path.insert(next, true);
                        path.push((next, onward.iter()));
                    }
                    _ => {}
                },
            }
        }
    }
    None
}
