//! Lays out a graph from left to right with the `dagre` crate, which leads each edge around the boxes in its way.

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, Point, RankDir};
use serde::Serialize;
use serde_json::{Value, json};

/// A larger graph would take long to lay out, and could not be read.
const MAX_NODES: usize = 120;
const MAX_EDGES: usize = 360;
// These are in pixels, and fit the fonts in `reports.css`.
const NODE_HEIGHT: f64 = 48.0;
const MIN_NODE_WIDTH: f64 = 110.0;
const NAME_CHAR_WIDTH: f64 = 7.9;
const NOTE_CHAR_WIDTH: f64 = 6.7;
const MARGIN: f64 = 4.0;
const PADDING: f64 = 40.0;

pub(super) struct Node {
    pub(super) id: String,
    /// The second line of its box.
    pub(super) note: String,
    /// Its other values for the template.
    pub(super) values: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EdgeKind {
    Work,
    Review,
    Fallback,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Edge {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) kind: EdgeKind,
}

/// The values for `parts/graph.html`. Edges to missing nodes are left out.
pub(super) fn layout(nodes: &[Node], mut edges: Vec<Edge>) -> Value {
    if nodes.len() > MAX_NODES || edges.len() > MAX_EDGES {
        return json!({"too_large": nodes.len()});
    }
    let mut graph = Graph::with_options(GraphOptions { multigraph: true, ..GraphOptions::default() });
    for node in nodes {
        let width = (text_width(&node.id, NAME_CHAR_WIDTH).max(text_width(&node.note, NOTE_CHAR_WIDTH))
            + PADDING)
            .max(MIN_NODE_WIDTH);
        graph.set_node(
            &node.id,
            Some(NodeLabel { width: width.round(), height: NODE_HEIGHT, ..NodeLabel::default() }),
        );
    }
    edges.retain(|edge| graph.has_node(&edge.from) && graph.has_node(&edge.to));
    edges.sort();
    edges.dedup();
    for (index, edge) in edges.iter().enumerate() {
        graph.set_edge(&edge.from, &edge.to, Some(EdgeLabel::default()), Some(&index.to_string()));
    }
    let options = LayoutOptions {
        rankdir: RankDir::LR,
        nodesep: 16.0,
        marginx: MARGIN,
        marginy: MARGIN,
        ..LayoutOptions::default()
    };
    if !nodes.is_empty() {
        dagre::layout(&mut graph, Some(options));
    }

    // The library's own size leaves out the edges, which may pass outside all the boxes.
    let mut least = Point::new(0.0, 0.0);
    let mut most = Point::new(0.0, 0.0);
    let mut reach = |x: f64, y: f64| {
        least = Point::new(least.x.min(x - MARGIN), least.y.min(y - MARGIN));
        most = Point::new(most.x.max(x + MARGIN), most.y.max(y + MARGIN));
    };
    let mut boxes = Vec::new();
    for Node { id, note, values } in nodes {
        let Some(&NodeLabel { x: Some(x), y: Some(y), width, height, .. }) = graph.node(id) else { continue };
        reach(x + width / 2.0, y + height / 2.0);
        boxes.push(json!({"id": id, "note": note, "x": x - width / 2.0, "y": y - height / 2.0, "width": width, "values": values}));
    }
    let mut paths = Vec::new();
    for (index, edge) in edges.iter().enumerate() {
        let Some(label) = graph.edge(&edge.from, &edge.to, Some(&index.to_string())) else { continue };
        label.points.iter().for_each(|point| reach(point.x, point.y));
        paths.push(
            json!({"from": edge.from, "to": edge.to, "kind": edge.kind, "path": rounded_path(&label.points)}),
        );
    }
    json!({"nodes": boxes, "edges": paths, "x": least.x, "y": least.y, "width": most.x - least.x, "height": most.y - least.y})
}

/// The font has a fixed width, and a Chinese character takes two places.
fn text_width(text: &str, char_width: f64) -> f64 {
    text.chars().map(|c| if c < '\u{2e80}' { char_width } else { 2.0 * char_width }).sum()
}

/// Each corner becomes a curve between the middles of its two sides.
fn rounded_path(points: &[Point]) -> String {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return String::new() };
    let mut path = format!("M{:.1} {:.1}", first.x, first.y);
    for around in points.windows(3) {
        let corner = &around[1];
        let towards =
            |other: &Point| format!("{:.1} {:.1}", corner.x.midpoint(other.x), corner.y.midpoint(other.y));
        path += &format!("L{}Q{:.1} {:.1} {}", towards(&around[0]), corner.x, corner.y, towards(&around[2]));
    }
    path + &format!("L{:.1} {:.1}", last.x, last.y)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_and_edge_of_any_graph_is_drawn() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in (1..=9).cycle().take(90) {
            let nodes: Vec<_> = (0..count)
                .map(|id| Node { id: id.to_string(), note: String::new(), values: Value::Null })
                .collect();
            let mut edge = |_| Edge {
                from: random.usize(..count).to_string(),
                to: random.usize(..count).to_string(),
                kind: [EdgeKind::Work, EdgeKind::Review][random.usize(..2)],
            };
            let edges: std::collections::BTreeSet<_> = (0..2 * count).map(&mut edge).collect();
            let edge_count = edges.len();
            let drawn = layout(&nodes, edges.into_iter().collect());
            assert_eq!(drawn["nodes"].as_array().unwrap().len(), count);
            let paths = drawn["edges"].as_array().unwrap().iter().map(|edge| edge["path"].as_str().unwrap());
            assert_eq!(
                paths.filter(|path| path.contains('L') && !path.contains("NaN")).count(),
                edge_count,
                "{drawn}"
            );
        }
    }
}
