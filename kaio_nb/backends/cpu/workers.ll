; How the caller's thread hands a launch to the workers, which never take Python's lock.
; `workers.py` has the same two structures, and says what their fields are.

%Board = type { i64, i64, i64, ptr, i64, ptr, ptr, i64, ptr, ptr, ptr, ptr }
%Seat = type { i64, ptr, ptr, i64, [4 x i64] }

; A seat's states: 0 idle, 1 asleep, 2 called, 3 working, 4 dismissed.

define void @serve(ptr %board, ptr %seat, i64 %unused) nounwind {
entry:
  %entry.at = getelementptr %Board, ptr %board, i32 0, i32 3
  %quota.at = getelementptr %Board, ptr %board, i32 0, i32 4
  %launch.at = getelementptr %Board, ptr %board, i32 0, i32 5
  %patience.at = getelementptr %Board, ptr %board, i32 0, i32 7
  %pause.at = getelementptr %Board, ptr %board, i32 0, i32 9
  %acquire.at = getelementptr %Board, ptr %board, i32 0, i32 10
  %bell.at = getelementptr %Seat, ptr %seat, i32 0, i32 1
  %arena.at = getelementptr %Seat, ptr %seat, i32 0, i32 2
  %taken.at = getelementptr %Seat, ptr %seat, i32 0, i32 3
  %taken = atomicrmw xchg ptr %taken.at, i64 1 acq_rel
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %look, label %spare
look:
  %waited = phi i64 [0, %entry], [%longer, %spin], [0, %drowse], [0, %sleep], [0, %answer], [0, %finish]
  %state = load atomic i64, ptr %seat acquire, align 8
  switch i64 %state, label %idle [i64 2, label %answer
                                  i64 4, label %leave]
idle:
  %patience = load i64, ptr %patience.at
  %patient = icmp ult i64 %waited, %patience
  br i1 %patient, label %spin, label %drowse
spin:
  %pause = load ptr, ptr %pause.at
  call void %pause()
  %longer = add i64 %waited, 1
  br label %look
drowse:
  %drowsed = cmpxchg ptr %seat, i64 0, i64 1 acq_rel acquire
  %asleep = extractvalue { i64, i1 } %drowsed, 1
  br i1 %asleep, label %sleep, label %look
sleep:
  %acquire = load ptr, ptr %acquire.at
  %bell = load ptr, ptr %bell.at
  call i32 %acquire(ptr %bell, i64 -1, i32 0)
  br label %look
answer:
  %answered = cmpxchg ptr %seat, i64 2, i64 3 acq_rel acquire
  %wanted = extractvalue { i64, i1 } %answered, 1
  br i1 %wanted, label %work, label %look
work:
  %quota = load atomic i64, ptr %quota.at acquire, align 8
  %run = load atomic ptr, ptr %entry.at acquire, align 8
  %launch = load ptr, ptr %launch.at
  %arena = load ptr, ptr %arena.at
  call void %run(ptr %launch, ptr %arena, i64 %quota)
  %more = call i1 @has_blocks(ptr %launch)
  br i1 %more, label %work, label %finish
finish:
  call void @recall(ptr %board)
  store atomic i64 0, ptr %seat release, align 8
  call void @count_out(ptr %board)
  br label %look
leave:
  store atomic i64 0, ptr %taken.at release, align 8
  br label %spare
spare:
  ret void
}

; Calls the seats that have not been called yet, up to a number.
define void @call(ptr %board, ptr %unused, i64 %number) nounwind {
entry:
  %called.at = getelementptr %Board, ptr %board, i32 0, i32 1
  %seats.at = getelementptr %Board, ptr %board, i32 0, i32 6
  %first = load i64, ptr %called.at
  %seats = load ptr, ptr %seats.at
  br label %next
next:
  %at = phi i64 [%first, %entry], [%following, %one]
  %more = icmp ult i64 %at, %number
  br i1 %more, label %one, label %done
one:
  %following = add i64 %at, 1
  store atomic i64 %following, ptr %called.at release, align 8
  atomicrmw add ptr %board, i64 1 seq_cst
  %seat = getelementptr %Seat, ptr %seats, i64 %at
  call void @tell(ptr %board, ptr %seat, i64 2)
  br label %next
done:
  ret void
}

define void @tell(ptr %board, ptr %seat, i64 %state) nounwind {
entry:
  %before = atomicrmw xchg ptr %seat, i64 %state acq_rel
  %asleep = icmp eq i64 %before, 1
  br i1 %asleep, label %wake, label %done
wake:
  %bell.at = getelementptr %Seat, ptr %seat, i32 0, i32 1
  call void @ring(ptr %board, ptr %bell.at)
  br label %done
done:
  ret void
}

; Returns once no worker is in the launch, or after some microseconds. It first spins for `spins`.
define void @wait(ptr %board, ptr %spins.as.pointer, i64 %microseconds) nounwind {
entry:
  %spins = ptrtoint ptr %spins.as.pointer to i64
  %waiting.at = getelementptr %Board, ptr %board, i32 0, i32 2
  %launch.at = getelementptr %Board, ptr %board, i32 0, i32 5
  %bell.at = getelementptr %Board, ptr %board, i32 0, i32 8
  %acquire.at = getelementptr %Board, ptr %board, i32 0, i32 10
  %launch = load ptr, ptr %launch.at
  %more = call i1 @has_blocks(ptr %launch)
  br i1 %more, label %look, label %close
close:
  call void @recall(ptr %board)
  br label %look
look:
  %spun = phi i64 [0, %entry], [0, %close], [%longer, %spin]
  %busy = load atomic i64, ptr %board acquire, align 8
  %over = icmp eq i64 %busy, 0
  br i1 %over, label %done, label %spin
spin:
  %longer = add i64 %spun, 1
  %patient = icmp ult i64 %spun, %spins
  br i1 %patient, label %look, label %drowse
drowse:
  store atomic i64 1, ptr %waiting.at seq_cst, align 8
  %busy.now = load atomic i64, ptr %board seq_cst, align 8
  %over.now = icmp eq i64 %busy.now, 0
  %bell = load ptr, ptr %bell.at
  %acquire = load ptr, ptr %acquire.at
  br i1 %over.now, label %rise, label %sleep
sleep:
  %outcome = call i32 %acquire(ptr %bell, i64 %microseconds, i32 0)
  %rung = icmp eq i32 %outcome, 1
  br i1 %rung, label %done, label %rise
rise:
  %waiting = atomicrmw xchg ptr %waiting.at, i64 0 seq_cst
  %unnoticed = icmp eq i64 %waiting, 1
  br i1 %unnoticed, label %done, label %hear
hear:  ; A worker is about to ring, and a lock may not be released twice.
  call i32 %acquire(ptr %bell, i64 -1, i32 0)
  br label %done
done:
  ret void
}

; With no blocks left, nobody need wait for a worker that has yet to answer.
define internal void @recall(ptr %board) nounwind {
entry:
  %called.at = getelementptr %Board, ptr %board, i32 0, i32 1
  %seats.at = getelementptr %Board, ptr %board, i32 0, i32 6
  %called = load atomic i64, ptr %called.at acquire, align 8
  %seats = load ptr, ptr %seats.at
  br label %next
next:
  %at = phi i64 [0, %entry], [%following, %look], [%following, %try], [%following, %out]
  %following = add i64 %at, 1
  %more = icmp ult i64 %at, %called
  br i1 %more, label %look, label %done
look:
  %seat = getelementptr %Seat, ptr %seats, i64 %at
  %state = load atomic i64, ptr %seat monotonic, align 8
  %late = icmp eq i64 %state, 2
  br i1 %late, label %try, label %next
try:
  %pair = cmpxchg ptr %seat, i64 2, i64 0 acq_rel acquire
  %recalled = extractvalue { i64, i1 } %pair, 1
  br i1 %recalled, label %out, label %next
out:
  call void @count_out(ptr %board)
  br label %next
done:
  ret void
}

define internal void @count_out(ptr %board) nounwind {
entry:
  %busy = atomicrmw sub ptr %board, i64 1 seq_cst
  %last = icmp eq i64 %busy, 1
  br i1 %last, label %notice, label %done
notice:
  %waiting.at = getelementptr %Board, ptr %board, i32 0, i32 2
  %waiting = atomicrmw xchg ptr %waiting.at, i64 0 seq_cst
  %asleep = icmp eq i64 %waiting, 1
  br i1 %asleep, label %wake, label %done
wake:
  %bell.at = getelementptr %Board, ptr %board, i32 0, i32 8
  call void @ring(ptr %board, ptr %bell.at)
  br label %done
done:
  ret void
}

define internal void @ring(ptr %board, ptr %bell.at) nounwind {
  %release.at = getelementptr %Board, ptr %board, i32 0, i32 11
  %release = load ptr, ptr %release.at
  %bell = load ptr, ptr %bell.at
  call void %release(ptr %bell)
  ret void
}

define internal i1 @has_blocks(ptr %launch) nounwind {
  %next.at = getelementptr i64, ptr %launch, i64 $NEXT
  %limit.at = getelementptr i64, ptr %launch, i64 $LIMIT
  %next = load atomic i64, ptr %next.at monotonic, align 8
  %limit = load atomic i64, ptr %limit.at monotonic, align 8
  %more = icmp slt i64 %next, %limit
  ret i1 %more
}
