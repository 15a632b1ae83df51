// The part of Rust's standard library that is written in Rust. A type of `_` takes anything.

enum Option<T> { #[default] None, Some(T) }
struct PhantomData<T>;

impl<T> Option<T> {
    fn is_some(&self) -> bool { matches!(self, Some(_)) }
    fn is_none(&self) -> bool { matches!(self, None) }
    fn is_some_and(self, test: _) -> bool { self.map_or(false, test) }
    fn is_none_or(self, test: _) -> bool { self.map_or(true, test) }
    fn unwrap(self) -> T { self.expect("`unwrap` was called on None") }
    fn expect(self, words: &str) -> T { match self { Some(x) => x, None => library::fail(words) } }
    fn unwrap_or(self, other: T) -> T { match self { Some(x) => x, None => other } }
    fn unwrap_or_else(self, make: _) -> T { match self { Some(x) => x, None => make() } }
    fn unwrap_or_default(self) -> T { match self { Some(x) => x, None => T::default() } }
    fn map<U>(self, f: _) -> Option<U> { match self { Some(x) => Some(f(x)), None => None } }
    fn map_or(self, other: _, f: _) -> _ { match self { Some(x) => f(x), None => other } }
    fn map_or_else(self, make: _, f: _) -> _ { match self { Some(x) => f(x), None => make() } }
    fn and_then(self, f: _) -> _ { match self { Some(x) => f(x), None => None } }
    fn filter(self, test: _) -> Self { match self { Some(x) if test(&x) => Some(x), _ => None } }
    fn or(self, other: Self) -> Self { match self { Some(x) => Some(x), None => other } }
    fn or_else(self, make: _) -> Self { match self { Some(x) => Some(x), None => make() } }
    fn and(self, other: _) -> _ { match self { Some(_) => other, None => None } }
    fn zip(self, other: _) -> _ { Some((self?, other?)) }
    fn as_deref(&self) -> _ { self.as_ref() }
    fn as_deref_mut(&mut self) -> _ { self.as_mut() }
    fn as_ref(&self) -> _ { match self { Some(x) => Some(x), None => None } }
    fn as_mut(&mut self) -> _ { match self { Some(x) => Some(x), None => None } }
    fn copied(self) -> _ { match self { Some(x) => Some(*x), None => None } }
    fn cloned(self) -> _ { self.copied() }
    fn take(&mut self) -> Self { replace(self, None) }
}

fn replace<T>(place: &mut T, value: T) -> T { let old = *place; *place = value; old }
fn swap<T>(a: &mut T, b: &mut T) { *a = replace(b, *a); }
fn drop(value: _) {}

mod number_methods {
    fn recip<T>(x: T) -> T { T::ONE / x }
    fn fract<T>(x: T) -> T { x - x.trunc() }
    fn is_nan<T>(x: T) -> bool { x != x }
    fn is_finite<T>(x: T) -> bool { x.abs() < T::INFINITY }
    fn is_infinite<T>(x: T) -> bool { x.abs() == T::INFINITY }
    fn is_sign_negative<T>(x: T) -> bool { T::ONE.copysign(x) < T::ZERO }
    fn is_sign_positive<T>(x: T) -> bool { !x.is_sign_negative() }
    fn to_radians<T>(x: T) -> T { x * (T::PI / T::from(180)) }
    fn to_degrees<T>(x: T) -> T { x * T::from_f64(57.29577951308232) }
    fn sin_cos<T>(x: T) -> (T, T) { (x.sin(), x.cos()) }
    fn to_f32<T>(x: T) -> f32 { x as f32 }
    fn to_f64<T>(x: T) -> f64 { x as f64 }

    fn signum<T>(x: T) -> T {
        // A half truncates to 0 only among the integers, whose zero has no sign.
        if T::from_f64(0.5) == T::ZERO { T::from(x > T::ZERO) - T::from(x < T::ZERO) }
        else if x != x { x } else { T::ONE.copysign(x) }
    }
    fn rem_euclid<T>(x: T, y: T) -> T { let r = x % y; if r < T::ZERO { r + y.abs() } else { r } }
    fn div_euclid<T>(x: T, y: T) -> T {
        let q = if T::from_f64(0.5) == T::ZERO { x / y } else { (x / y).trunc() };
        if x % y < T::ZERO { if y > T::ZERO { q - T::ONE } else { q + T::ONE } } else { q }
    }

    fn is_positive<T>(x: T) -> bool { x > T::ZERO }
    fn is_negative<T>(x: T) -> bool { x < T::ZERO }
    fn unsigned_abs<T>(x: T) -> _ { x.abs().cast_unsigned() }
    fn abs_diff<T>(x: T, y: T) -> _ { (x.max(y) - x.min(y)).cast_unsigned() }
    fn div_ceil<T>(x: T, y: T) -> T {
        x / y + T::from(x % y != T::ZERO && (x < T::ZERO) == (y < T::ZERO))
    }
    fn next_multiple_of<T>(x: T, y: T) -> T { x.div_ceil(y) * y }
    fn is_multiple_of<T>(x: T, y: T) -> bool { if y == T::ZERO { x == y } else { x % y == T::ZERO } }
    fn is_power_of_two<T>(x: T) -> bool { x.count_ones() == 1 }
    fn next_power_of_two<T>(x: T) -> T { T::ONE << (T::BITS - (x.max(T::ONE) - T::ONE).leading_zeros()) }
    fn ilog2<T>(x: T) -> u32 {
        assert!(x > T::ZERO, "ilog2 takes a positive number");
        T::BITS - 1 - x.leading_zeros()
    }
    fn count_zeros<T>(x: T) -> u32 { (!x).count_ones() }
    fn leading_ones<T>(x: T) -> u32 { (!x).leading_zeros() }
    fn trailing_ones<T>(x: T) -> u32 { (!x).trailing_zeros() }
    fn wrapping_shl<T>(x: T, n: u32) -> T { x << (n % T::BITS) }
    fn wrapping_shr<T>(x: T, n: u32) -> T { x >> (n % T::BITS) }
    fn rotate_left<T>(x: T, n: u32) -> T {
        x << (n % T::BITS) | (x.cast_unsigned() >> (T::BITS - n % T::BITS)) as T
    }
    fn rotate_right<T>(x: T, n: u32) -> T { x.rotate_left(T::BITS - n % T::BITS) }
    fn overflowing_add<T>(x: T, y: T) -> (T, bool) { (x + y, x + y != x.saturating_add(y)) }
    fn overflowing_sub<T>(x: T, y: T) -> (T, bool) { (x - y, x - y != x.saturating_sub(y)) }
    fn checked_add<T>(x: T, y: T) -> Option<T> { (x + y == x.saturating_add(y)).then_some(x + y) }
    fn checked_mul<T>(x: T, y: T) -> Option<T> {
        let sign = if T::MIN < T::ZERO { x * y >> T::BITS - 1 } else { T::ZERO };
        (x.mul_hi(y) == sign).then_some(x * y)
    }
    fn saturating_mul<T>(x: T, y: T) -> T {
        x.checked_mul(y).unwrap_or(if (x < T::ZERO) == (y < T::ZERO) { T::MAX } else { T::MIN })
    }
    fn swap_bytes<T>(x: T) -> T {
        let mut swapped = T::ZERO;
        #[unroll] for at in 0..T::BITS / 8 { swapped = swapped << 8 | (x >> 8 * at) as u8 as T; }
        swapped
    }
    fn checked_sub<T>(x: T, y: T) -> Option<T> { (x - y == x.saturating_sub(y)).then_some(x - y) }
}

impl bool {
    fn then_some<T>(self, value: T) -> Option<T> { if self { Some(value) } else { None } }
    fn then<T>(self, make: _) -> Option<T> { if self { Some(make()) } else { None } }
}

mod slice_methods {
    fn is_empty(x: _) -> bool { x.len() == 0 }
    fn as_slice(x: _) -> _ { x }
    fn as_mut_slice(x: _) -> _ { x }
    fn get(x: _, i: _) -> _ { if (i as u64) < x.len() as u64 { Some(&x[i]) } else { None } }
    fn get_unchecked(x: _, i: _) -> _ { &x[i] }
    fn get_unchecked_mut(x: _, i: _) -> _ { &mut x[i] }
    fn first(x: _) -> _ { x.get(0) }
    fn last(x: _) -> _ { x.get(x.len() - 1) }
    fn split_at(x: _, at: _) -> _ { (&x[..at], &x[at..]) }
    fn split_at_mut(x: _, at: _) -> _ { (&mut x[..at], &mut x[at..]) }
    fn chunks(x: _, n: usize) -> _ {
        (0..x.len().div_ceil(n)).map(move |i| &x[i * n..x.len().min(i * n + n)])
    }
    fn chunks_exact(x: _, n: usize) -> _ { (0..x.len() / n).map(move |i| &x[i * n..i * n + n]) }
    fn windows(x: _, n: usize) -> _ { (0..(x.len() + 1).saturating_sub(n)).map(move |i| &x[i..i + n]) }
    fn swap(x: _, i: _, j: _) { (x[i], x[j]) = (x[j], x[i]); }
    fn fill(x: _, value: _) { for item in x { *item = value; } }
    fn reverse(x: _) { for i in 0..x.len() / 2 { x.swap(i, x.len() - 1 - i); } }
    fn contains(x: _, value: _) -> bool { x.iter().any(|item| item == value) }
    fn copy_from_slice(x: _, source: _) {
        assert!(x.len() == source.len(), "copy_from_slice takes slices of one length");
        for (item, value) in x.iter_mut().zip(source) { *item = *value; }
    }
}

mod iterator_methods {
    fn for_each(items: _, f: _) { for x in items { f(x); } }
    fn fold<T>(items: _, first: T, f: _) -> T {
        let mut result = first;
        for x in items { result = f(result, x); }
        result
    }
    fn sum<T>(items: _) -> T { items.fold(T::default(), |total, x| total + x) }
    fn product<T>(items: _) -> T { items.fold(T::ONE, |total, x| total * x) }
    fn reduce<T>(items: _, f: _) -> Option<T> {
        items.fold(None, |result, x| Some(match result { Some(y) => f(y, x), None => x }))
    }
    fn max(items: _) -> _ { items.copied().reduce(|x, y| if y < x { x } else { y }) }
    fn min(items: _) -> _ { items.copied().reduce(|x, y| if y < x { y } else { x }) }
    fn find(items: _, test: _) -> _ { for x in items { if test(&x) { return Some(x); } } None }
    fn count(items: _) -> usize { items.fold(0usize, |total, _| total + 1) }
    fn any(items: _, test: _) -> bool { for x in items { if test(x) { return true; } } false }
    fn all(items: _, test: _) -> bool { !items.any(|x| !test(x)) }
    fn position(items: _, test: _) -> Option<usize> {
        for (i, x) in items.enumerate() { if test(x) { return Some(i); } }
        None
    }
}
