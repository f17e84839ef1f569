// Generics, traits and closures, for comparisons with llvm-symbolizer.
struct Meters<T>(T);

trait Area {
    fn area(&self) -> u64;
}

impl Area for Meters<[u64; 2]> {
    #[inline(never)]
    fn area(&self) -> u64 {
        self.0.iter().map(|side| side + 1).product()
    }
}

fn main() {
    let side = std::env::args().count() as u64;
    println!("{}", std::hint::black_box(Meters([side, 3])).area());
}
