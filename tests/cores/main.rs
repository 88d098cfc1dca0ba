//! This checkout's core beside that of the first release. `run` builds it, and says how to use it.

mod compare;
mod cycles;
#[path = "../../node/src/raft/tests/replay/random_commands.rs"]
mod random_commands;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The same value, as the other core's type.
fn convert<T: serde::de::DeserializeOwned>(value: &impl serde::Serialize) -> T {
    bincode::deserialize(&bincode::serialize(value).unwrap()).unwrap()
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse().expect("give a number");
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["compare", seeds] => compare::run(number(seeds)),
        ["present", held, cycles] => cycles::present(number(held), number(cycles)),
        ["released", held, cycles] => cycles::released(number(held), number(cycles)),
        _ => panic!("start this with tests/cores/run"),
    }
}
