//! Lays out a graph's nodes in columns from left to right, and draws its edges as SVG paths.

use serde_json::{Value, json};
use std::collections::{HashMap, VecDeque};

// These are in pixels. `parts.html` draws the nodes at the same size.
const NODE_WIDTH: usize = 168;
const NODE_HEIGHT: usize = 48;
const COLUMN_GAP: usize = 44;
const ROW_GAP: usize = 12;
const MARGIN: usize = 2;

#[derive(Clone, Copy)]
struct Cell {
    column: usize,
    row: usize,
}

impl Cell {
    fn left(self) -> usize {
        MARGIN + self.column * (NODE_WIDTH + COLUMN_GAP)
    }

    fn top(self) -> usize {
        MARGIN + self.row * (NODE_HEIGHT + ROW_GAP)
    }
}

/// Each node has an `id`, and lists in `needs` the ids that lead to it. This adds `x` and `y` to each.
pub(super) fn layout(mut nodes: Vec<Value>) -> Value {
    let predecessors = predecessors(&nodes);
    let cells = assign_cells(&predecessors);
    let mut edges = Vec::new();
    for (to, sources) in predecessors.iter().enumerate() {
        for from in sources {
            edges.push(edge_path(cells[*from], cells[to]));
        }
    }
    for (node, cell) in nodes.iter_mut().zip(&cells) {
        node["x"] = cell.left().into();
        node["y"] = cell.top().into();
    }
    let width = cells.iter().map(|cell| cell.left()).max().unwrap_or(0) + NODE_WIDTH + MARGIN;
    let height = cells.iter().map(|cell| cell.top()).max().unwrap_or(0) + NODE_HEIGHT + MARGIN;
    json!({"nodes": nodes, "edges": edges, "width": width, "height": height})
}

/// For each node, the indexes of the nodes that lead to it.
fn predecessors(nodes: &[Value]) -> Vec<Vec<usize>> {
    let indexes: HashMap<_, _> =
        nodes.iter().enumerate().map(|(index, node)| (node["id"].clone(), index)).collect();
    nodes
        .iter()
        .map(|node| {
            node["needs"].as_array().into_iter().flatten().filter_map(|id| indexes.get(id).copied()).collect()
        })
        .collect()
}

/// Puts each node in the column after its predecessors, and no higher than the highest of them.
fn assign_cells(predecessors: &[Vec<usize>]) -> Vec<Cell> {
    let mut cells: Vec<Option<Cell>> = vec![None; predecessors.len()];
    let mut first_free_row = vec![0; predecessors.len()];
    let mut unplaced = VecDeque::from_iter(0..predecessors.len());
    loop {
        let is_ready = |node: &usize| predecessors[*node].iter().all(|source| cells[*source].is_some());
        // Agents may delegate in a cycle, so that no node is ready. The first unplaced one then goes ahead.
        let position = unplaced.iter().position(is_ready).unwrap_or(0);
        let Some(node) = unplaced.remove(position) else { break };
        let sources: Vec<Cell> = predecessors[node].iter().filter_map(|source| cells[*source]).collect();
        let column = sources.iter().map(|cell| cell.column + 1).max().unwrap_or(0);
        let row = sources.iter().map(|cell| cell.row).min().unwrap_or(0).max(first_free_row[column]);
        cells[node] = Some(Cell { column, row });
        first_free_row[column] = row + 1;
    }
    cells.into_iter().flatten().collect()
}

/// The edge is horizontal until the last gap, so that it bends between nodes and not over them.
fn edge_path(from: Cell, to: Cell) -> String {
    let x1 = from.left() + NODE_WIDTH;
    let y1 = from.top() + NODE_HEIGHT / 2;
    let x2 = to.left();
    let y2 = to.top() + NODE_HEIGHT / 2;
    let bend = x2.saturating_sub(COLUMN_GAP).max(x1);
    let control1 = bend + COLUMN_GAP / 2;
    let control2 = x2.saturating_sub(COLUMN_GAP / 2);
    format!("M{x1} {y1}H{bend}C{control1} {y1} {control2} {y2} {x2} {y2}")
}
