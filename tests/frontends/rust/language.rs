// The comment after each `case_` function is what it gives when rustc compiles it and `one` is 1.
#![allow(warnings)]

use core::ops::{Add, AddAssign, Index, Mul, Neg};
use std::f32::consts::PI;
use Colour::*;

#[derive(Clone, Copy, PartialEq, Default)]
struct Point { x: i32, y: i32 }
#[derive(Clone, Copy)]
struct Metres(i32);
#[derive(Clone, Copy)]
struct Stack<T, const N: usize> { items: [T; N], used: usize }
#[derive(Clone, Copy, PartialEq)]
enum Colour { Red = 2, Green, Blue = -7, Grey }
#[derive(Clone, Copy, PartialEq)]
enum Shape { Dot, Square(i32), Oblong { w: i32, h: i32 } }
struct Window<'a> { cells: &'a mut [i32], start: usize }
type Two<T> = (T, T);

impl Point {
    const ORIGIN: Point = Point { x: 0, y: 0 };
    fn new(x: i32, y: i32) -> Self { Self { x, y } }
    fn code(self) -> i32 { self.x * 100 + self.y }
    fn shift(&mut self, by: i32) -> &mut Self { self.x += by; self }
    fn moved(mut self) -> Self { self.y += 1; self }
    fn larger(&mut self) -> i32 { if self.x > self.y { return self.x; } self.x = 0; self.y }
}
impl Add for Point { type Output = Point; fn add(self, o: Point) -> Point { Point::new(self.x + o.x, self.y + o.y) } }
impl Mul<i32> for Point { type Output = Self; fn mul(self, k: i32) -> Self::Output { Point::new(self.x * k, self.y * k) } }
impl Mul for Point { type Output = i32; fn mul(self, o: Point) -> i32 { self.x * o.x + self.y * o.y } }
impl Mul<Point> for i32 { type Output = Point; fn mul(self, p: Point) -> Point { p * self } }
impl Neg for Point { type Output = Point; fn neg(self) -> Point { self * -1 } }
impl AddAssign for Point { fn add_assign(&mut self, o: Point) { *self = *self + o + o; } }
impl From<i32> for Point { fn from(v: i32) -> Self { Point::new(v, v) } }
impl Index<usize> for Point { type Output = i32; fn index(&self, at: usize) -> &i32 { if at == 0 { &self.x } else { &self.y } } }

impl<T: Copy + Default, const N: usize> Stack<T, N> {
    fn new() -> Self { Stack { items: [T::default(); N], used: 0 } }
    fn push(&mut self, item: T) -> bool {
        if self.used == N { return false; }
        self.items[self.used] = item;
        self.used += 1;
        true
    }
    fn pop(&mut self) -> Option<T> { self.used = self.used.checked_sub(1)?; Some(self.items[self.used]) }
}

trait Area { const SIDES: i32 = 0; fn area(&self) -> i32; fn twice(&self) -> i32 { 2 * self.area() + Self::SIDES } }
impl Area for Metres { fn area(&self) -> i32 { self.0 * self.0 } }
impl Area for i32 { const SIDES: i32 = 1; fn area(&self) -> i32 { self.abs() } }
impl Area for Shape {
    const SIDES: i32 = 4;
    fn area(&self) -> i32 {
        match *self { Self::Dot => 0, Shape::Square(s) => s * s, Shape::Oblong { w, h } => w * h }
    }
}
impl<A: Area, B: Area> Area for (A, B) { fn area(&self) -> i32 { self.0.area() + self.1.twice() } }
trait Fold { type Total; fn start() -> Self::Total; fn step(total: Self::Total, x: i32) -> Self::Total; }
struct Sum;
struct Both<A, B>(A, B);
impl Fold for Sum { type Total = i64; fn start() -> i64 { 0 } fn step(t: i64, x: i32) -> i64 { t + x as i64 } }
impl<A: Fold, B: Fold> Fold for Both<A, B> {
    type Total = (A::Total, B::Total);
    fn start() -> Self::Total { (A::start(), B::start()) }
    fn step(t: Self::Total, x: i32) -> Self::Total { (A::step(t.0, x), <B as Fold>::step(t.1, x * x)) }
}

mod inner {
    pub const K: i32 = 3;
    pub fn pick() -> i32 { K + super::K }
    pub mod deeper { pub fn pick() -> i32 { 9 } }
}
const K: i32 = 40;
const SQUARES: [u32; 8] = { let mut t = [0; 8]; let mut i = 0; while i < 8 { t[i] = (i * i) as u32; i += 1; } t };
const CORNERS: [Point; 2] = [Point { x: 1, y: 2 }, Point { x: 3, ..Point::ORIGIN }];
const TAPS: &[i32] = &[4, 5, 6];
const fn factorial(n: usize) -> usize { if n == 0 { 1 } else { n * factorial(n - 1) } }

fn run<F: Fold>(n: i32) -> F::Total { let mut t = F::start(); for x in 0..n { t = F::step(t, x); } t }
fn larger<T: PartialOrd>(a: T, b: T) -> T { if a > b { a } else { b } }
fn total<const N: usize>(a: [i32; N]) -> i32 { a.iter().sum::<i32>() * N as i32 }
fn apply(f: impl Fn(i32) -> i32, x: i32) -> i32 { f(f(x)) }
fn repeat<G: FnMut()>(mut g: G, n: i32) { for _ in 0..n { g(); } }
fn adder(k: i32) -> impl Fn(i32) -> i32 { move |x| x + k }
fn double(x: i32) -> i32 { 2 * x }
fn shape(n: i32) -> Shape { match n { 0 => Shape::Dot, 1..=3 => Shape::Square(n), _ => Shape::Oblong { w: n, h: 2 } } }
fn half(n: i32) -> Option<i32> { if n % 2 == 0 { Some(n / 2) } else { None } }
fn quarter(n: i32) -> Option<i32> { half(half(n)?) }
fn set_unless(x: &mut i32, skip: bool) { if skip { return; } *x = 5; }
fn halves(a: &[i32], first: bool) -> &[i32] { if first { &a[..2] } else { &a[2..] } }
fn swapped<T>((a, b): Two<T>) -> Two<T> { (b, a) }

fn case_struct_is_copied(one: i32) -> i64 { let mut a = Point::new(one, 2); let b = a; a.x = 7; (a.code() * 1000 + b.code()) as i64 } // 702102
fn case_methods(one: i32) -> i64 { let mut p = Point::ORIGIN; p.shift(one).shift(2); let q = p.moved().moved(); (p.code() * 1000 + q.code()) as i64 } // 300302
fn case_early_return_in_a_method(one: i32) -> i64 { let mut p = Point::new(5, one); let mut q = Point::new(one, 6); (p.larger() + q.larger() + p.x * 100 + q.x * 1000) as i64 } // 511
fn case_struct_update(one: i32) -> i64 { let p = Point { y: one, ..Default::default() }; let Point { x, y: z } = Point { x: 4, ..p }; (x * 10 + z) as i64 } // 41
fn case_operators(one: i32) -> i64 { let mut p = Point::new(one, 2); p += -p * 3 + 2 * p; (p.code() + p * p + p[one as usize] + (p != Point::ORIGIN) as i32) as i64 } // -98
fn case_conversions(one: i32) -> i64 { let p: Point = (one + 2).into(); let w: i64 = one.into(); p.code() as i64 + w + i64::from(200u8) } // 504
fn case_generic_struct(one: i32) -> i64 { let mut s = Stack::<i32, 3>::new(); let mut n = 0; while s.push(n + one) { n += 2; } let mut t = 0; while let Some(v) = s.pop() { t = t * 10 + v; } t as i64 } // 531
fn case_generic_is_inferred_later(one: i32) -> i64 { let mut s: Stack<_, 2> = Stack::new(); s.push(250u8); s.pop().unwrap().wrapping_add(10 * one as u8) as i64 } // 4
fn case_stack_of_structs(one: i32) -> i64 { let mut s = Stack::<Point, 4>::new(); for i in 0..2 + one { s.push(Point::new(i, -i)); } s.items[one as usize].x = 9; (s.pop().unwrap().code() * 1000 + s.pop().unwrap().code()) as i64 } // 198899
fn case_traits(one: i32) -> i64 { (Metres(3).twice() + shape(one + 4).twice() * 100 + (Metres(one), -5).twice() * 10000 + Area::area(&Metres(2))) as i64 } // 242422
fn case_associated_types(one: i32) -> i64 { let (a, (b, c)) = run::<Both<Sum, Both<Sum, Sum>>>(3 + one); a * 10000 + b * 100 + c } // 61498
fn case_generic_functions(one: i32) -> i64 { larger(1 << 40, one as i64) + larger(one as f32, 2.5) as i64 + total([1, one, 3]) as i64 + swapped((1, one + 1)).0 as i64 } // 1099511627795
fn case_discriminants(one: i32) -> i64 { let c = if one == 1 { Grey } else { Red }; c as i64 * 100 + Green as i64 * 10 + (c == Colour::Grey) as i64 } // -569
fn case_imported_variants(one: i32) -> i64 { let c = [Red, Green, Blue][one as usize]; match c { Red | Blue => 1, Green => 2, _ => 3 } } // 2
fn case_guards_and_bindings(one: i32) -> i64 { let mut t = 0; for n in -1..9 { t = t * 5 + match n * one { k if k < 0 => 1, k @ (2 | 4) => k, 5..8 => 3, K => 9, _ => 0 }; } t as i64 } // 1987340
fn case_alternatives_bind(one: i32) -> i64 { let mut t = 0; for n in 0..6 { t = t * 10 + match shape(n * one) { Shape::Square(s) | Shape::Oblong { w: s, .. } if s != 2 => s, _ => 7 }; } t as i64 } // 717345
fn case_nested_patterns(one: i32) -> i64 { match (half(2 * one), shape(one), [one, 2, 3]) { (None, ..) => 1, (Some(2), _, _) => 2, (Some(a), Shape::Square(b), [c, .., d]) => (a + b * 10 + c * 100 + d * 1000) as i64, _ => 4 } } // 3111
fn case_enum_changes_in_a_loop(one: i32) -> i64 { let mut s = Shape::Dot; let mut t = 0; for n in 0..5 * one { t += s.area(); s = match s { Shape::Dot => Shape::Square(n + 2), Shape::Square(w) => Shape::Oblong { w, h: n }, _ => Shape::Dot }; } t as i64 } // 31
fn case_option_in_a_loop(one: i32) -> i64 { let mut best = None; for v in [3, 9 * one, 4] { if let Some((b, _)) = best { if b >= v { continue; } } best = Some((v, v as f32 / 2.0)); } best.map_or(-1, |(b, h)| b as i64 + (h * 100.0) as i64) } // 459
fn case_late_option_in_a_loop(one: i32) -> i64 { let mut last; last = None; let mut t = 0; for v in 1..4 * one { t = t * 10 + last.unwrap_or(7); last = Some(v); } t as i64 } // 712
fn case_mutation_through_a_pattern(one: i32) -> i64 { let mut s = shape(2 * one); if let Shape::Square(side) = &mut s { *side += 1; } let mut o = Some(1); match o { Some(ref mut v) => *v = 50, None => {} } (s.area() + o.unwrap()) as i64 } // 59
fn case_question_mark(one: i32) -> i64 { (quarter(12 * one).unwrap_or(-1) * 100 + quarter(6 * one).unwrap_or(-1) * 10 + quarter(one).is_none() as i32) as i64 } // 291
fn case_let_else(one: i32) -> i64 { let Some(a) = half(8 * one) else { return -1 }; let Some(b) = half(one) else { return a as i64 }; b as i64 } // 4
fn case_option_methods(one: i32) -> i64 { let mut a = half(4 * one); let b = a.take(); (a.or(b).filter(|v| *v > 1).and_then(half).zip(b).map(|(p, q)| p * 10 + q).unwrap() + (a == None) as i32 * 100 + matches!(b, Some(v) if v > 5) as i32) as i64 } // 112
fn case_closures(one: i32) -> i64 { let mut n = 0; repeat(|| n += 3, 2 + one); let k = 10; let f = |x| x * k; let k = 1000; (n + apply(f, one) + apply(double, k) + adder(one)(5)) as i64 } // 4115
fn case_move_copies(one: i32) -> i64 { let mut n = one; let mut f = move || { n += 1; n }; let a = f() + f(); (a * 10 + n) as i64 } // 51
fn case_return_leaves_only_the_closure(one: i32) -> i64 { let f = |x: i32| -> i32 { if x > 0 { return 1; } 2 }; (f(one) * 10 + f(-one)) as i64 } // 12
fn case_write_after_an_early_return(one: i32) -> i64 { let mut a = 1; let mut b = 2; set_unless(&mut a, one == 1); set_unless(&mut b, one == 0); (a * 10 + b) as i64 } // 15
fn case_constant_until_a_loop(one: i32) -> i64 { let (mut a, mut b, mut c) = (false, false, 0); for _ in 0..4 * one { if b { c += 1; } if a { b = true; } a = true; } c } // 2
fn case_constant_until_a_branch(one: i32) -> i64 { let mut a = 1; if one == 0 { a = 2; } else { a += 10; } let mut b = 1; if one == 0 { b = 3; } a * 10 + b } // 111
fn case_loops_give_values(one: i32) -> i64 { let mut i = 0; let p = loop { i += one; if i * i > 20 { break Point::new(i, 1); } }; let b = 'b: { if one > 0 { break 'b 3; } 4 }; (p.code() + b * 10) as i64 } // 531
fn case_late_initialisation(one: i32) -> i64 { let a; let (b, c); if one == 1 { a = 1u64 << 33; b = 2; } else { a = 0; b = 3; } c = [b, 5]; a as i64 + c[0] } // 8589934594
fn case_destructuring_assignment(one: i32) -> i64 { let (mut a, mut b) = (0, one); for _ in 0..10 { (a, b) = (b, a + b); } core::mem::swap(&mut a, &mut b); (a * 1000 + b) as i64 } // 89055
fn case_slices(one: i32) -> i64 { let mut a = [1, 2, 3, 4, 5]; let w = Window { cells: &mut a[one as usize..], start: 2 }; w.cells[w.start] = 9; let h = halves(&a, one == 0); (h[1] * 100 + h.len() as i32 * 10 + halves(&a, one == 1)[1]) as i64 } // 932
fn case_a_slice_shrinks(one: i32) -> i64 { let a = [1, 2, 3, one]; let mut rest = &a[..]; let mut t = 0; while !rest.is_empty() { t = t * 10 + rest[0]; rest = &rest[1..]; } t as i64 } // 1231
fn case_a_reference_is_chosen(one: i32) -> i64 { let mut a = [0; 4]; let r = if one == 1 { &mut a[2] } else { &mut a[0] }; *r = 7; let (x, y) = (3, 4); let s = if one == 0 { &x } else { &y }; (a[2] * 10 + *s) as i64 } // 74
fn case_slice_methods(one: i32) -> i64 { let mut a = [1, 2, 3, 4]; a.swap(0, one as usize); a[1..].reverse(); let (l, r) = a.split_at_mut(2); l.copy_from_slice(r); r.fill(6); (a.iter().fold(0, |t, v| t * 10 + v) + a.get(4 * one as usize).copied().unwrap_or(0) + a.contains(&6) as i32 * 10000) as i64 } // 13166
fn case_iterators(one: i32) -> i64 { let a = [3, 1, 4, 1, 5]; let mut t = 0; for (i, (p, q)) in a.iter().skip(one as usize).zip((10..20).step_by(3).rev()).enumerate().take(3) { t = t * 100 + p * q + i as i32; } t as i64 + (1..=4).map(|v| v as i64).product::<i64>() + a.iter().position(|&v| v == 4).unwrap() as i64 } // 196541
fn case_array_functions(one: i32) -> i64 { let a: [i32; 3] = core::array::from_fn(|i| i as i32 + one); let mut b = a.map(|v| v * v); b[one as usize] += 1; (b[0] + b[1] * 10 + b[2] * 100 + (a == [1, 2, 3]) as i32 * 1000) as i64 } // 1951
fn case_constants(one: i32) -> i64 { let a = [0u8; factorial(4)]; (SQUARES[6 + one as usize] as i32 + CORNERS[one as usize].code() + TAPS[one as usize] * 1000 + a.len() as i32 * 10000 + (PI * 2.0) as i32) as i64 } // 245355
fn case_modules(one: i32) -> i64 { fn pick() -> i32 { 1 } use inner::deeper::pick as other; (inner::pick() * 100 + other() * 10 + pick() * one) as i64 } // 4391
fn case_range_to_a_dereference(one: i32) -> i64 { let n = &(one + 2); let mut t = 0; for i in 0..*n + 1 { t += i; } for i in -3..-one { t += i * 100; } t as i64 } // -494
fn case_statement_then_dereference(one: i32) -> i64 { let mut a = 1; let p = &mut a; if one == 1 { *p += 1; } *p *= 5; for _ in 0..2 { *p += 1; } *p as i64 } // 12
fn case_order_of_evaluation(one: i32) -> i64 { let mut a = one; let b = a + { a = 10; a }; let c = a.max({ a = 3; 4 }); let t = (a, { a += 1; a }); (b + c * 100 + t.0 * 10000 + t.1 * 100000) as i64 } // 431011
fn case_shifts_and_casts(one: i32) -> i64 { (1 << 31) as i64 + (0.1f32 as f64 * 1e10) as i64 + (-one as u8) as i64 + (300.7 * one as f32) as u8 as i64 + (!0u32 >> 28) as i64 } // -1147483109
fn case_integer_methods(one: i32) -> i64 { let u = 37 * one as u32; [u.div_ceil(5), u.next_power_of_two(), u.ilog2(), u.rotate_right(2) >> 28, u.reverse_bits() >> 26, (-7 * one).rem_euclid(4) as u32, (-7 * one).div_euclid(4).unsigned_abs(), (-3 * one).abs_diff(9), (u as u8).rotate_left(11) as u32 % 100].iter().fold(0, |t, &v| t * 100 + v as i64) } // 86405044101021241
fn case_signs(one: i32) -> i64 { let z = f32::from_bits((one as u32) << 31); (z.signum() as i32 + (-5 * one).signum() * 10 + (0 * one).signum() + z.is_sign_negative() as i32 * 100 + (-2.5 * one as f32).round() as i32 * 1000 + ((-1.5 * one as f32).rem_euclid(4.0) * 10000.0) as i32) as i64 } // 22089
fn case_bools_are_ordered(one: i32) -> i64 { ((one == 1) > false) as i64 + (0..3).contains(&one) as i64 * 10 + (one > 0).then_some(100).unwrap() } // 111
fn case_repeated_structs_share_nothing(one: i32) -> i64 { let mut s = [Stack::<i32, 2>::new(); 2]; s[0].push(4); s[one as usize].push(5); (s[0].items[0] * 10 + s[1].items[0]) as i64 } // 45
fn case_a_field_has_its_own_default(one: i32) -> i64 { impl Default for Metres { fn default() -> Self { Metres(7) } } #[derive(Default)] struct Plot { sides: [Metres; 2], at: (Point, Option<u8>) } let p = Plot::default(); (p.sides[one as usize].0 + p.at.0.y) as i64 + p.at.1.is_none() as i64 } // 8
fn case_a_closure_is_copied_with_its_state(one: i32) -> i64 { ({ let mut c = one; let mut f = move || { c += 1; c }; f(); let mut g = f; g(); f() * 10 + c }) as i64 } // 31
fn case_a_closure_is_copied_in_a_loop(one: i32) -> i64 { ({ let mut x = one; let mut f = move || { x += 1; x }; let mut s = 0; for _ in 0..3 * one { let mut g = f; s += g(); f(); } s }) as i64 } // 9
fn case_a_bound_chooses_the_trait(one: i32) -> i64 { trait A { fn f(&self) -> i32 { 1 } } trait B { fn f(&self) -> i32 { 2 } } struct S; impl A for S {} impl B for S {} fn ga<T: A>(t: &T) -> i32 { t.f() } fn gb<T: B>(t: &T) -> i32 { t.f() } ({ ga(&S) * 10 + gb(&S) * one }) as i64 } // 12
fn case_a_bound_hides_an_inherent_method(one: i32) -> i64 { trait A { fn f(&self) -> i32; } trait B: A {} struct S; impl S { fn f(&self) -> i32 { 1 } } impl A for S { fn f(&self) -> i32 { self.f() + 1 } } impl B for S {} struct W<T>(T); impl<T: B> W<T> { fn g(&self, s: &S) -> i32 { let c = || self.0.f(); c() * 10 + s.f() } } fn h(t: &impl A) -> i32 { t.f() } ({ W(S).g(&S) * 10 + h(&S) * one }) as i64 } // 212
fn case_a_bound_hides_an_inherent_constant(one: i32) -> i64 { trait A { const K: i32; fn n() -> i32; } struct S; impl S { const K: i32 = 1; fn n() -> i32 { 3 } } impl A for S { const K: i32 = 2; fn n() -> i32 { 4 } } fn g<T>() -> i32 where T: A, { T::K * 1000 + T::n() * 100 + S::K * 10 + S::n() } ({ g::<S>() * one }) as i64 } // 2413
fn case_a_default_calls_its_own_trait(one: i32) -> i64 { trait A { fn f(&self) -> i32; fn h(&self) -> i32 { self.f() } } struct S; impl S { fn f(&self) -> i32 { 1 } } impl A for S { fn f(&self) -> i32 { 2 } } ({ S.h() * one }) as i64 } // 2
fn case_a_trait_has_arguments(one: i32) -> i64 { trait C<T> { fn c(&self) -> i32; } struct S; impl C<u8> for S { fn c(&self) -> i32 { 1 } } impl C<i32> for S { fn c(&self) -> i32 { 2 } } fn g<X: C<i32>>(x: X) -> i32 { x.c() } ({ g(S) * 100 + <S as C<i32>>::c(&S) * 10 + <S as C<u8>>::c(&S) * one }) as i64 } // 221
fn case_a_number_has_inherent_methods(one: i32) -> i64 { trait A { fn abs(self) -> i32; } impl A for i32 { fn abs(self) -> i32 { 77 } } fn g<T: A>(t: T) -> i32 { t.abs() } ({ (-one).abs() + g(one) * 10 + A::abs(one) * 1000 }) as i64 } // 77771
fn case_a_trait_for_a_reference(one: i32) -> i64 { trait A { fn v(self) -> i32; } impl A for i32 { fn v(self) -> i32 { 1 } } impl A for &i32 { fn v(self) -> i32 { 2 } } ({ one.v() * 10 + (&one).v() }) as i64 } // 12
fn case_an_open_integer_is_i32(one: i32) -> i64 { struct M(i32); impl From<u8> for M { fn from(v: u8) -> M { M(1) } } impl From<i32> for M { fn from(v: i32) -> M { M(2) } } ({ let a: M = 3u8.into(); let b: M = one.into(); a.0 * 100 + b.0 * 10 + M::from(4).0 }) as i64 } // 122
fn case_a_part_has_its_own_clone(one: i32) -> i64 { struct S(i32); impl Clone for S { fn clone(&self) -> S { S(self.0 + 1) } } #[derive(Clone)] struct O { s: Option<S>, t: [S; 1], } ({ let o = O { s: Some(S(one)), t: [S(4)] }.clone(); o.t[0].0 * 10 + o.s.unwrap().0 }) as i64 } // 52
fn case_a_chosen_struct_is_borrowed(one: i32) -> i64 { struct P { x: i32, y: i32, } ({ let mut o = [P { x: 1, y: 2 }, P { x: 3, y: 4 }]; for i in 0..2 * one as usize { let P { x, y } = &mut o[i]; *x += *y; } o[0].x * 10 + o[1].x }) as i64 } // 37
fn case_a_chosen_array_is_borrowed(one: i32) -> i64 { ({ let mut o = [[(1, 2)], [(3, 4)]]; let [(a, _)] = &mut o[one as usize]; *a = 8; o[1][0].0 * 10 + o[0][0].0 }) as i64 } // 81
fn case_a_chosen_variant_is_borrowed(one: i32) -> i64 { enum E { A(i32), B { v: [i32; 2] }, C, } ({ let mut o = [E::A(1), E::B { v: [2, 3] }, E::C]; for i in 0..3 * one as usize { match &mut o[i] { E::A(a) => *a += 5, E::B { v } => v[1] += 4, e => *e = E::A(9), } } o.iter().fold(0, |t, e| { t * 10 + match e { E::A(a) => *a, E::B { v } => v[1], E::C => 0, } }) }) as i64 } // 679
fn case_enums_are_ordered(one: i32) -> i64 { #[derive(PartialEq, PartialOrd, Clone, Copy)] enum L { A, B, C, } ({ let l = if one > 0 { L::B } else { L::C }; (l < L::C) as i32 * 10 + ((one, 2) < (1, 3)) as i32 }) as i64 } // 11
fn case_structs_are_ordered(one: i32) -> i64 { #[derive(PartialEq, PartialOrd)] struct P { a: f32, b: (i32, u8), } ({ let p = |a, b| P { a, b: (b, 1) }; let n = f32::NAN * one as f32; [p(1.0, one) < p(1.0, 2), p(2.0, 0) <= p(1.0, 2), p(n, 0) <= p(n, 2), p(1.0, one) >= p(1.0, 1), p(1.0, one) > p(1.0, 1)].iter().fold(1, |t, &v| t * 10 + v as i32) }) as i64 } // 110010
fn case_extremes(one: i32) -> i64 { ({ let a = [3, 9 * one, 4, 9, 1]; *a.iter().max().unwrap() * 1000 + a.iter().min().copied().unwrap() * 100 + (0..one - 1).max().unwrap_or(7) * 10 + *a.iter().find(|&&v| v > 3).unwrap() }) as i64 } // 9179
fn case_reduce(one: i32) -> i64 { ({ (1..5).map(|v| v as f32 * one as f32).reduce(f32::max).unwrap() as i32 + (1..4 * one).reduce(|a, b| a * 10 + b).unwrap() * 10 }) as i64 } // 1234
fn case_chunks(one: i32) -> i64 { ({ let a = [1, 2, 3, 4, 5]; let mut s = 0i64; for c in a.chunks(1 + one as usize) { s = s * 10 + c.iter().sum::<i64>(); } for c in a.chunks_exact(2) { s = s * 10 + c[1]; } for w in a.windows(4) { s = s * 10 + w[3]; } s + a.windows(9).count() as i64 }) as i64 } // 3752445
fn case_checked_products(one: i32) -> i64 { ({ let m = |a: i8, b: i8| a.checked_mul(b * one as i8).map_or(999, |v| v as i64); m(-128, 1) + m(-128, -1) * 10 + m(16, 8) * 100 + m(-16, 8) * 1000 + (one as u32 * 65536).checked_mul(65536).is_none() as i64 + (i64::MIN * one as i64).saturating_mul(-2) / 1000000 + (100 * one as u8).saturating_mul(3) as i64 + (-100 * one as i8).saturating_mul(3) as i64 }) as i64 } // 9223372018744
fn case_swapped_bytes(one: i32) -> i64 { ({ (one as u32 * 0x01020384).swap_bytes() as i64 + (-2 * one as i16).swap_bytes() as i64 + (one as u8 * 200).swap_bytes() as i64 + ((one as i64).swap_bytes() >> 40) }) as i64 } // 2214855112
fn case_float_formats(one: i32) -> i64 { ({ (f32::MANTISSA_DIGITS as i32 + f32::MAX_EXP * 100 + f64::MIN_EXP * 100000) * one }) as i64 } // -102087176
fn case_tests_are_left_out(one: i32) -> i64 { ({ let mut s = one; #[cfg(test)] { s += 10; } s + match one { #[cfg(test)] 1 => 100, _ => 0, } }) as i64 } // 1
fn case_macro_keeps_an_expression_whole(one: i32) -> i64 { macro_rules! sq { ($x:expr) => { $x * $x }; } ({ sq!(one + 2) * 2 + 100 / sq!(2) }) as i64 } // 43
fn case_macro_recurses(one: i32) -> i64 { macro_rules! sum{()=>{0};($h:expr $(,$t:expr)* $(,)?)=>{$h+sum!($($t),*)}} ({ sum!(one, 2, 3 << 1,) }) as i64 } // 9
fn case_macro_hygiene(one: i32) -> i64 { macro_rules! sw { ($a:ident,$b:ident) => { let t = $a; $a = $b; $b = t; }; } ({ let (mut t, mut u) = (one, 5); sw!(t, u); t * 10 + u }) as i64 } // 51
fn case_macro_declares_a_variable(one: i32) -> i64 { macro_rules! d { ($n:ident=$v:expr) => { let x = 100; let $n = $v + x; }; } ({ let x = one; d!(y = x); x + y }) as i64 } // 102
fn case_macro_sees_its_definitions_variables(one: i32) -> i64 { ({ let x = one; macro_rules! m { () => { x }; } let x = 50; m!() + x }) as i64 } // 51
fn case_macro_makes_functions(one: i32) -> i64 { macro_rules! mk{($($n:ident:$t:ty=$op:tt),*)=>{$(fn $n(a:$t,b:$t)->$t{a $op b})*}} mk! {plus:i32=+,shl:u8=<<}; ({ plus(one, 4) + shl(1, 3) as i32 }) as i64 } // 13
fn case_macro_makes_impls(one: i32) -> i64 { trait Z { fn z() -> i32; } macro_rules! im{($($t:ty=>$v:literal)*)=>{$(impl Z for $t{fn z()->i32{$v}})*}} im!(u8=>1 Option<(i32,u8)> => -20); ({ u8::z() + <Option<(i32, u8)>>::z() * one }) as i64 } // -19
fn case_macro_repeats_twice(one: i32) -> i64 { macro_rules! g{($([$($x:expr),*]),*)=>{0 $(+(1 $(*$x)*))*}} ({ g!([2, 3 * one], [], [4, 5]) }) as i64 } // 27
fn case_macro_takes_a_block(one: i32) -> i64 { macro_rules! rep { ($i:ident in $n:expr,$b:block) => { for i in 0..$n { let $i = i * 2; $b } }; } ({ let mut s = 0; let i = 100; rep!(j in 3*one,{s+=j+i;}); s }) as i64 } // 306
fn case_macro_takes_a_pattern(one: i32) -> i64 { macro_rules! is { ($e:expr,$p:pat) => { match $e { $p => 1, _ => 0, } }; } ({ is!(Some(one), Some(0 | 1)) * 10 + is!(one, 2..=4) }) as i64 } // 10
fn case_macro_takes_commas_in_expressions(one: i32) -> i64 { macro_rules! ap{($f:expr,$($a:expr),*)=>{$f($($a),*)}} fn id<A, B>(a: A, _: B) -> A { a } ({ ap!(i32::max, one, 4) + ap!(|a, b| a * b, 3, one) * 10 + ap!(id::<i32, u8>, 100, 1) }) as i64 } // 134
fn case_macro_makes_a_macro(one: i32) -> i64 { macro_rules! o { ($n:ident,$k:expr) => { macro_rules! $n { () => { $k * 2 }; } }; } o!(six, 1 + 2); ({ six!() * one }) as i64 } // 6
fn case_macro_counts_tokens(one: i32) -> i64 { macro_rules! c{(@a $x:tt)=>{1};(@b $($x:tt)*)=>{0 $(+c!(@a $x))*}} ({ c!(@b a += 1.5e-3 "x,)" (b c) 0..2 'l ')' /* ) */ ::) * one }) as i64 } // 11
fn case_macro_makes_methods(one: i32) -> i64 { struct S(i32); macro_rules! f{($v:vis $n:ident,$k:expr)=>{$v fn $n(&self)->i32{self.0*$k}}} impl S { f!(pub a,2); f!(b, 3); } ({ S(one).a() * 10 + S(one).b() }) as i64 } // 23
fn case_macro_takes_statements(one: i32) -> i64 { macro_rules! s{($($s:stmt);*)=>{$($s;)*}} ({ s!(let a=one+1; let b=a*3); b }) as i64 } // 6
fn case_macro_has_its_own_labels(one: i32) -> i64 { macro_rules! l { ($b:block) => { 'a: for _ in 0..2 { $b } }; } ({ let mut s = 0; 'a: for _ in 0..3 * one { l!({ s += 1; break 'a; }); } s }) as i64 } // 1
