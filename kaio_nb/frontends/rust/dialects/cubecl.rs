// The part of CubeCL's prelude that is written in Rust. It adds to the modules of `std.rs`.

type ComptimeOption<T> = Option<T>;
type CubeOption<T> = Option<T>;
type VectorSize = usize;
type LineSize = usize;
type Coords1d = usize;
type Coords2d = (u32, u32);
type AtomicU32 = Atomic<u32>;
type AtomicI32 = Atomic<i32>;
type ComptimeCell<T> = RuntimeCell<T>;

enum MatrixIdent { A, B, Accumulator }
enum MatrixLayout { ColMajor, RowMajor, Undefined }

// Every variable outlives its function, so a reference to one can serve as a cell.
struct RuntimeCell<T> { value: &mut T }

impl<T> RuntimeCell<T> {
    fn new(mut value: T) -> Self { RuntimeCell { value: &mut value } }
    fn read(&self) -> T { *self.value }
    fn consume(self) -> T { *self.value }
    fn store(&self, value: T) { *self.value = value; }
    fn extract(&self, at: _) -> _ { self.value[at] }
    fn insert(&self, at: _, lane: _) { self.value[at] = lane; }
    fn store_at(&self, at: _, lane: _) { self.value[at] = lane; }
}

// It divides plainly.
struct FastDivmod<I> { divisor: I }

impl<I> FastDivmod<I> {
    fn div(&self, x: I) -> I { x / self.divisor }
    fn modulo(&self, x: I) -> I { x % self.divisor }
    fn div_mod(&self, x: I) -> (I, I) { (x / self.divisor, x % self.divisor) }
}

fn plane_all(test: bool) -> bool { warp_all(test) }
fn plane_any(test: bool) -> bool { warp_any(test) }
fn plane_elect() -> bool { ballot(true).trailing_zeros() == UNIT_POS_PLANE }
fn plane_ballot(test: bool) -> Vector<u32, Const<4>> {
    let lanes = ballot(test);
    let mut words = Vector::<u32, Const<4>>::new(0);
    words[0] = lanes as u32;
    if PLANE_DIM > 32 { words[1] = (lanes >> 32) as u32; }
    words
}

// The product of what the units below `end` hold, among those that are here.
fn plane_product_below<T>(x: T, end: u32) -> T {
    let present = ballot(true);
    let mut product = T::ONE;
    for unit in 0..PLANE_DIM {
        let factor = plane_shuffle(x, unit);
        product = select(unit < end && (present >> unit) & 1 == 1, product * factor, product);
    }
    product
}

fn workgroup_uniform_load(place: _) -> _ { sync_cube(); let value = *place; sync_cube(); value }
fn workgroup_uniform_load_atomic(place: _) -> _ {
    sync_cube();
    let value = place.load();
    sync_cube();
    value
}
fn copy(from: _, to: _) { *to = *from; }
fn copy_bulk(from: _, to: _, length: usize) { to[..length].copy_from_slice(&from[..length]); }

fn read_checked(x: _, at: usize) -> _ { x.read_checked(at) }
fn write_checked(x: _, at: usize, value: _) { x.write_checked(at, value); }
fn read_masked(reads: bool, x: _, at: usize, other: _) -> _ { if reads { x[at] } else { other } }

// A tensor is always contiguous.
fn index_offset_contiguous(tensor: _, position: usize, rank: _) -> usize { position }
fn index_offset_contiguous_fastdivmod(position: usize, shape: _, strides: _, lanes: usize) -> usize {
    let (mut rest, mut offset) = (position * lanes, 0usize);
    for (extent, stride) in shape.iter().zip(strides).rev() {
        offset += extent.modulo(rest) * stride;
        rest = extent.div(rest);
    }
    offset / lanes
}

// Where the element at `position` of a tensor like `layout` is in `tensor`, which may broadcast.
fn index_offset_with_layout(
    tensor: _, layout: _, position: usize, first: usize, end: usize, unroll: bool,
) -> usize {
    let mut offset = 0usize;
    #[unroll(unroll)]
    for axis in first..end {
        let along = position * tensor.vector_size() / layout.stride(axis);
        offset += along % tensor.shape(axis) * tensor.stride(axis);
    }
    offset / tensor.vector_size()
}

mod number_methods {
    fn is_inf<T>(x: T) -> bool { x.is_infinite() }
    fn rhypot<T>(x: T, y: T) -> T { x.hypot(y).recip() }
    fn clamp_min<T>(x: T, low: T) -> T { x.max(low) }
    fn clamp_max<T>(x: T, high: T) -> T { x.min(high) }
    fn bitwise_not<T>(x: T) -> T { !x }
    fn find_first_set<T>(x: T) -> u32 { select(x == T::ZERO, 0, x.trailing_zeros() + 1) }

    fn plane_sum<T>(x: T) -> T { warp_reduce_sum(x) }
    fn plane_min<T>(x: T) -> T { warp_reduce_min(x) }
    fn plane_max<T>(x: T) -> T { warp_reduce_max(x) }
    fn plane_inclusive_sum<T>(x: T) -> T { warp_scan_sum(x) }
    fn plane_exclusive_sum<T>(x: T) -> T {
        let below = ballot(true) & ((1 << UNIT_POS_PLANE) - 1);
        let sum = plane_shuffle(warp_scan_sum(x), PLANE_DIM - 1 - below.leading_zeros());
        select(below == 0, T::ZERO, sum)
    }
    fn plane_prod<T>(x: T) -> T { plane_product_below(x, PLANE_DIM) }
    fn plane_inclusive_prod<T>(x: T) -> T { plane_product_below(x, UNIT_POS_PLANE + 1) }
    fn plane_exclusive_prod<T>(x: T) -> T { plane_product_below(x, UNIT_POS_PLANE) }
    fn plane_broadcast<T>(x: T, unit: u32) -> T { shfl_sync_idx(x, unit, PLANE_DIM) }
    fn plane_shuffle<T>(x: T, unit: u32) -> T { shfl_sync_idx(x, unit, PLANE_DIM) }
    fn plane_shuffle_xor<T>(x: T, mask: u32) -> T { shfl_sync_bfly(x, mask, PLANE_DIM) }
    fn plane_shuffle_up<T>(x: T, by: u32) -> T { shfl_sync_up(x, by, PLANE_DIM) }
    fn plane_shuffle_down<T>(x: T, by: u32) -> T { shfl_sync_down(x, by, PLANE_DIM) }
}

mod vector_methods {
    fn extract(v: _, at: _) -> _ { v[at] }
    fn extract_dynamic(v: _, at: _) -> _ { v[at] }
    fn insert(v: _, at: _, lane: _) { v[at] = lane; }
    fn insert_dynamic(v: _, at: _, lane: _) { v[at] = lane; }
}

mod slice_methods {
    fn buffer_len(x: _) -> usize { x.len() }
    fn coordinate(x: _, at: usize, axis: usize) -> usize { at / x.stride(axis) % x.shape(axis) }
    fn to_slice(x: _) -> _ { &x[..] }
    fn to_slice_mut(x: _) -> _ { &mut x[..] }
    fn slice(x: _, start: _, end: _) -> _ { &x[start..end] }
    fn slice_mut(x: _, start: _, end: _) -> _ { &mut x[start..end] }
    fn downcast(x: _) -> _ { x }
    fn downcast_mut(x: _) -> _ { x }
    fn try_cast_unchecked(x: _) -> _ { x }
    fn index(x: _, at: _) -> _ { &x[at] }
    fn index_mut(x: _, at: _) -> _ { &mut x[at] }
    fn index_unchecked(x: _, at: _) -> _ { &x[at] }
    fn index_assign_unchecked(x: _, at: _, value: _) { x[at] = value; }
    fn is_in_bounds(x: _, at: usize) -> bool { at < x.len() }
    fn read(x: _, at: _) -> _ { x[at] }
    fn read_unchecked(x: _, at: _) -> _ { x[at] }
    fn read_masked<T>(x: &[T], at: usize, other: T) -> T { if at < x.len() { x[at] } else { other } }
    fn read_checked<T>(x: &[T], at: usize) -> T { x.read_masked(at, T::default()) }
    fn write(x: _, at: _, value: _) { x[at] = value; }
    fn write_checked(x: _, at: usize, value: _) { if at < x.len() { x[at] = value; } }
    fn free(x: _) {}
}
