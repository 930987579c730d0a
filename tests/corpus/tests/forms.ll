; Forms of IR that the selftests use little or not at all. Each result goes into the packet.
target triple = "bpfel"

%pair = type { i8, [3 x i16] }

@_license = global [4 x i8] c"GPL\00", section "license"
@table = private constant [2 x %pair] [%pair { i8 1, [3 x i16] [i16 2, i16 3, i16 -4] }, %pair { i8 5, [3 x i16] [i16 6, i16 7, i16 8] }]
@cell = global i64 6

define internal signext i8 @difference(i8 signext %x, i1 zeroext %flag) noinline {
  %mask = sext i1 %flag to i8
  %result = sub i8 %mask, %x
  ret i8 %result
}

define i32 @forms(ptr %context) section "xdp" {
entry:
  %start32 = load i32, ptr %context
  %start64 = zext i32 %start32 to i64
  %packet = inttoptr i64 %start64 to ptr
  %end_field = getelementptr i8, ptr %context, i64 4
  %end32 = load i32, ptr %end_field
  %end64 = zext i32 %end32 to i64
  %end = inttoptr i64 %end64 to ptr
  %needed = getelementptr i8, ptr %packet, i64 48
  %short = icmp ugt ptr %needed, %end
  br i1 %short, label %done, label %parse

; Laid out before the block that defines what it uses.
store:
  %chosen = phi i32 [ 11, %parse ], [ 11, %parse ], [ %funnel, %other ]
  store i32 %chosen, ptr %packet
  %second = getelementptr i32, ptr %packet, i64 1
  store i32 %saturated, ptr %second
  br label %done

parse:
  %protocol_field = getelementptr i8, ptr %packet, i64 23
  %protocol = load i8, ptr %protocol_field
  %word_field = getelementptr i8, ptr %packet, i64 14
  %word = load i32, ptr %word_field, align 1
  %odd = trunc i8 %protocol to i1
  %narrow = call signext i8 @difference(i8 signext %protocol, i1 zeroext %odd)
  %wide = sext i8 %narrow to i32
  %less = call i32 @llvm.usub.sat.i32(i32 %word, i32 1000000000)
  %saturated = call i32 @llvm.uadd.sat.i32(i32 %less, i32 %wide)
  switch i8 %protocol, label %other [ i8 6, label %store
                                      i8 -3, label %store ]

other:
  %index = zext i1 %odd to i64
  %element = getelementptr [2 x %pair], ptr @table, i64 0, i64 %index, i32 1, i64 2
  %half = load i16, ptr %element
  %low = sext i16 %half to i32
  %new = zext i8 %protocol to i64
  %exchanged = cmpxchg ptr @cell, i64 6, i64 %new seq_cst seq_cst
  %succeeded = extractvalue { i64, i1 } %exchanged, 1
  %high = select i1 %succeeded, i32 %word, i32 %wide
  %funnel = call i32 @llvm.fshl.i32(i32 %high, i32 %low, i32 37)
  br label %store

done:
  ret i32 2
}
