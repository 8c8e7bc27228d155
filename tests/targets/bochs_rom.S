// A 64 KiB ROM that starts one static Linux program on a bare x86-64, in ring 0, and answers the
// few system calls that it makes. bochs.py fills the memory.
// Output goes to port 0xe9, and ends with a byte that holds the exit status.
        .intel_syntax noprefix
        .set ROM, 0xf0000
        .set TABLES, 0x200000   // Three pages, which map the first gigabyte to itself.
        .set ENTRY, 0x300000    // The program's entry point, followed by its first stack.
        .set BREAK, 0x203000    // Where the heap ends.
        .set HEAP, 0x3000000

        .code16
start:  lgdt cs:[gdt_pointer - start]
        mov eax, TABLES
        mov cr3, eax
        mov eax, 0x40620        // PAE, FXSR, SSE exceptions, XSAVE.
        mov cr4, eax
        mov ecx, 0xc0000080     // EFER: long mode, and the syscall instruction.
        mov eax, 0x101
        xor edx, edx
        wrmsr
        mov eax, 0x80000033     // Paging, protection and the FPU.
        mov cr0, eax
        .byte 0x66, 0xea        // A far jump.
        .long ROM + long_mode - start
        .word 8

        .code64
long_mode:
        mov eax, TABLES         // Bochs maps its RAM in order of first use, and has loaded the
1:      mov cl, [rax]           // image as if that order were rising.
        add eax, 4096
        cmp eax, HEAP
        jne 1b
        xor ecx, ecx            // XCR0: the state of x87, SSE, AVX and AVX-512.
        mov eax, 0xe7
        xsetbv
        fninit
        mov ecx, 0xc0000082     // LSTAR
        lea rax, [rip + system_call]
        wrmsr
        mov ecx, 0xc0000081     // STAR: the code segment stays.
        xor eax, eax
        mov edx, 8
        wrmsr
        mov qword ptr [BREAK], HEAP
        mov esp, ENTRY + 16
        xor edx, edx
        jmp [ENTRY]

// The program's stack has a red zone, so nothing is pushed. rcx holds where to return.
system_call:
        cmp eax, 1
        je write
        cmp eax, 12
        je brk
        cmp eax, 158
        je arch_prctl
        cmp eax, 231
        je exit_group
        cmp eax, 10             // mprotect
        je succeed
        cmp eax, 202            // futex, which one thread calls only to wake nobody.
        je succeed
        mov rax, -38            // ENOSYS
        jmp rcx

succeed:
        xor eax, eax
        jmp rcx

write:  xor r11d, r11d
1:      cmp r11, rdx
        je 2f
        mov al, [rsi + r11]
        out 0xe9, al
        inc r11
        jmp 1b
2:      mov rax, rdx
        jmp rcx

brk:    test rdi, rdi
        jz 1f
        mov [BREAK], rdi
1:      mov rax, [BREAK]
        jmp rcx

arch_prctl:
        mov rax, -22
        cmp edi, 0x1002         // ARCH_SET_FS
        jne 1f
        mov r11, cr4
        bts r11, 16
        mov cr4, r11
        wrfsbase rsi
        xor eax, eax
1:      jmp rcx

exit_group:
        lea eax, [rdi + '0']
        out 0xe9, al
        lea rsi, [rip + shutdown]
        mov dx, 0x8900
        mov ecx, 8
        rep outsb

shutdown:
        .ascii "Shutdown"
gdt:    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
        .word gdt_pointer - gdt - 1
        .long ROM + gdt - start

        .org 0xfff0             // A processor starts here.
        .code16
        jmp 0xf000:0
        .org 0x10000
