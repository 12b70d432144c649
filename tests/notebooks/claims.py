"""What each notebook's prose says, and an expression that is true in its kernel if that holds."""

HELPERS = """
def launches(*arguments, **options):
    return fs.compile(*arguments, **options).kernels


def traffic(program, **options):
    return sum(kernel.bytes for kernel in launches(program, **options))


def faults(cell):
    return [finding.kind for finding in Out[cell].findings]


def figure(profiled, column):
    profile = profiled.profile() if hasattr(profiled, "profile") else profiled
    return profile.table[column].item()


def gain(before, after):
    return figure(before, "estimated_ms") / figure(after, "estimated_ms")


def ops_by_kernel(program):
    ops = {node.name: node.origin.op for node in program.graph.nodes}
    return [" ".join(ops[name] for name in kernel.nodes) for kernel in program.kernels]


def step_gain(before, after):
    return gain(profiles[before], profiles[after])
"""
CLAIMS = {
    "tour": {
        "The five ops of the graph became the one kernel": (
            "len(program.kernels) == 1 and len(launches(program, fuse=False)) == 5"
        ),
        "no larger than NumPy's own": (
            "Out[2].ok and Out[2].table.eval('max_error <= reference_error').item()"
        ),
        "Here it is **DRAM**": "figure(program, 'limiter') == 'DRAM'",
        "nearly twice as long": "1.7 < gain(edited, program) < 2",
        "over seven times the instructions": (
            "7 < figure(edited, 'instructions') / figure(program, 'instructions') < 8"
        ),
        "they have become its limiter": "figure(edited, 'limiter') == 'instruction issue'",
        "Their results agree": "fs.compare(program, edited).check().ok",
    },
    "ops-to-lines": {
        "Your variable names carry over": (
            "'float small =' in launches(leaky, fs.spec((256, 1024)))[0].source"
        ),
        "only where it can prove the alignment": (
            "['load(' in launches(lambda x: x[:, k : k + 512] + 1, fs.spec((256, 1024)))[0].source"
            " for k in (0, 1)] == [True, False]"
        ),
        "stands `__syncthreads()`": (
            "Out[7].program.kernels[0].kind == 'transpose' and '__syncthreads' in "
            "Out[7].program.kernels[0].source"
        ),
    },
    "reductions": {
        "two reductions in one kernel": "len(program.kernels) == 1",
        "the row is read once": "traffic(program) == 2 * 4 * 8192 * 4096",
        "The kernel must end first": "len(launches(scale_by_heaviest_row, x)) > 1",
        "they are split into partial sums": (
            "len(launches(cases['rows'][0], fs.spec(cases['few long rows'][1]))) == 2"
        ),
        "not the spelling": "launches(lambda x: x.T.sum(axis=1), x)[0].kind == 'column_reduction'",
        "`gain` gets a kernel of its own": (
            "Out[5].producer.item() == 'gain' and not Out[5].fused.item()"
        ),
        "One cut doubles the traffic, and with no fusion it doubles again": (
            "[round(traffic(program, **each) / traffic(program)) for each in ({'cuts': "
            "['centred']}, {'fuse': False})] == [2, 4]"
        ),
    },
    "precision": {
        "adding 0.75 changes nothing": "(exact(big, small)[0], fast(big, small)[0]) == (0, 0.75)",
        "the exact kernel rounds after each op": (
            "['= round_to_half' in each.kernels[0].source for each in (exact, fast)] == [True, "
            "False]"
        ),
        "names the first op that drifts": "Out[3].ok and Out[3].drift == 'difference'",
        "and is accurate": "Out[4].table.max_error.item() < 1e-6",
        "stalls at 2048": "ones.sum(axis=0)[0] == 2048",
        "so those stay": (
            "[node.op for node in Out[6].nodes if node.inputs] == ['mul', 'add', 'mul', 'add']"
        ),
    },
    "your-own-kernel": {
        "here their mean": "Out[1].tolist() == [0, 1, 1, 1, 0]",
        "round ones hide bugs": "Out[2].ok and faults(3) == ['unwritten_output']",
        "the last 232 elements": "Out[3].table.wrong.item() == 232",
        "Round the grid up": "Out[4].ok",
        "the first thread reads before the array": (
            "'thread 0 of block 0 reads x[-1]' in str(Out[5])"
        ),
        "their results agree": "Out[7].check().ok",
    },
    "debugging": {
        "as the textbook prints it": "Out[1].ok",
        "The reports name `launch_1`": "Out[2].findings[0].kernel == 'launch_1'",
        "just past an array": "faults(2) == ['out_of_bounds']",
        "holds zero by luck": "faults(3) == ['uninitialised_variable']",
        "that another has not yet written": "faults(4) == ['missing_barrier']",
        "must reach the same": "faults(5) == ['divergent_barrier']",
        "so this is a race too": "faults(6) == ['missing_barrier']",
        "the sum comes out right here": "Out[6].table.wrong.item() == 0",
        "is the cure": "Out[7].ok",
        "No barrier spans blocks": "faults(8) == faults(9) == ['block_race']",
        "only the reference can tell": "not Out[10].ok and not faults(10)",
        "A check that fails with no fault": (
            "not Out[12].ok and not faults(12) and Out[12].table.eval('max_error < scale / "
            "1e3').item()"
        ),
        "all of them must call": "faults(13) == ['bad_shuffle']",
        "add zeros, and the kernel is right": "Out[14].ok",
    },
    "profiling": {
        "A load here touches 4 sectors": (
            "figure(naive, 'load_sectors') == 4 * figure(naive, 'load_requests')"
        ),
        "Its store touches 32": (
            "figure(naive, 'store_sectors') == 32 * figure(naive, 'store_requests')"
        ),
        "DRAM moves each byte only once": "figure(naive, 'dram_bytes') < 1.05 * 8 * 4096**2",
        "L2 that cannot keep up": "figure(naive, 'limiter') == 'L2'",
        "As the advice says": "'tile of shared memory' in Out[2].advice['message'][0]",
        "as few sectors as loads": (
            "figure(tiled, 'store_sectors') == figure(tiled, 'load_sectors')"
        ),
        "the limiter has moved to shared memory": "'shared' in figure(tiled, 'limiter')",
        "Line 9 reads a column": "tiled.profile().advice['line'].tolist() == [9]",
        "takes 32 wavefronts": (
            "Out[4].query('line == 9').eval('shared_wavefronts / ideal_shared_wavefronts').item() "
            "== 32"
        ),
        "DRAM is now the limiter": "figure(padded, 'limiter') == 'DRAM'",
        "There is no advice left": "padded.profile().advice.empty",
        "over twice as fast": "2 < gain(naive, padded) < 3",
    },
    "gemm": {
        "more than ten times as fast": "step_gain('naive', 'coalesced') > 10",
        "and there is no advice": "profiles['coalesced'].advice.empty",
        "L1 and the **load/store units**": (
            "{*Out[3].index[:2]} == {'L1 and shared memory', 'load/store units'}"
        ),
        "Global loads fell 32-fold": (
            "table.load_requests['coalesced'] == 32 * table.load_requests['shared']"
        ),
        "the time by less than a third": "1 < step_gain('coalesced', 'shared') < 1.5",
        "about three times as fast": "2.5 < step_gain('shared', '4 x 4') < 3.7",
        "shared memory is still the limiter": "'shared' in table.limiter['4 x 4']",
        "within a fifth of the float32 pipe's": (
            "table.estimated_ms['8 x 8'] < 1.2 * Out[6]['float32 pipe']"
        ),
        "Occupancy has fallen, but latency is not the limiter": (
            "table.occupancy['8 x 8'] < table.occupancy['4 x 4'] and table.limiter['8 x 8'] != "
            "'latency' and step_gain('4 x 4', '8 x 8') > 1"
        ),
    },
    "epilogues": {
        "The whole layer is one kernel": "len(Out[1].program.kernels) == 1",
        "saves a write and a read of the result": "library - fused.bytes == 2 * 2 * 16384 * 4096",
        "has a `library` row": "'library' in Out[3].index",
        "after it are its epilogue": "Out[4][-1][1] == 'conv2d + batch_norm + add + relu'",
        "Two small kernels first": (
            "[each.flops > 0 for each in convolution.kernels] == [False, False, True]"
        ),
    },
    "attention": {
        "Three kernels": "[len(each.kernels) for each in (three, two, one)] == [3, 2, 1]",
        "only by rounding": "error < 1e-12",
        "both are written and read again": "traffic(three) == (4 << 27) + (4 << 22)",
        "the weights never reach memory": "traffic(two) == (2 << 27) + (4 << 22)",
        "it moves only the inputs and the result": "traffic(one) == 4 << 22",
        "compares it with float64": "Out[8].ok",
    },
    "pytorch": {
        "two reductions, four GEMMs with epilogues, and attention": (
            "sorted(kind for kind, _ in Out[2]) == ['attention', *['matmul'] * 4, "
            "*['row_reduction'] * 2]"
        ),
        "and agrees with PyTorch": "Out[3] < 1e-5",
        "saves over four fifths of the traffic": "traffic(fused) < traffic(fused, fuse=False) / 5",
        "The mask is never stored": (
            "['bmm' in ops for ops in ops_by_kernel(program) if 'triu' in ops] == [True]"
        ),
        "the loop stops at the diagonal": "'end_step = top /' in attention.source",
        "takes part in PyTorch's autograd": "Out[6] < 1e-5 < theirs.grad.abs().max()",
    },
    "language-model": {
        "SmolLM2-135M": "round(sum(each.numel() for each in model.parameters()) / 1e6) == 135",
        "over 200 launches": "200 < len(program.kernels) < 300",
        "about a dozen distinct kernels": "10 <= len(summary) <= 14",
        "Matmuls and attention take over four fifths": (
            "summary.share[summary.kind.isin(['matmul', 'attention'])].sum() > 0.8"
        ),
        "because they are epilogues": "{'matmul + silu + mul', 'matmul + add'} < {*summary.title}",
        "The kernel that starts with `pow` is RMSNorm": (
            "'norm' in summary.module[summary.title.str.startswith('pow')].item()"
        ),
        "the one with `cat` is the rotation": (
            "summary.launches[summary.title.str.startswith('mul + neg + cat')].item() == LAYERS"
        ),
        "The head is the longest single launch, but": (
            "summary.module[summary.eval('estimated_ms / launches').idxmax()] == 'head' != "
            "summary.module[0]"
        ),
        "about three times as fast": "2.5 < whole.estimated_ms / one.estimated_ms < 3.7",
        "the model gains less than a tenth": "0 < saved < whole.share < 0.1",
        "Each weight is still read": "1 <= one.bytes / (2 * WIDTH * VOCABULARY) < 1.01",
        "so the kernel waits for memory": (
            "figure(fs.compile(model.head, last, target='h100'), 'limiter') == 'DRAM'"
        ),
    },
    "export": {
        "saves its inputs and one value for each row": (
            "program.saved.query('saved').bytes.tolist() == [4 * x.numel(), 4 * 256, 4 * 4 * 16]"
        ),
        "only the gradient has one": (
            "all(each in Path('rms-torch/README.md').read_text() for each in ('there are no "
            "guards', 'The gradient also needs'))"
        ),
    },
    "extending": {
        "fuses like any other": "len(launches(capped_softmax, x)) == 1",
        "The ops around it still fuse": "len(program.kernels) == 2 and Out[3].ok",
        "lists your ops before": "Out[5].name.tolist()[:2] == ['softcap', 'row_rank']",
    },
    "onnx": {
        "in the first matmul's epilogue": (
            "{'MatMul', 'Erf'} < {*ops_by_kernel(program)[0].split()}"
        ),
        "a launch for each of the model's ops": (
            "len(launches(program, fuse=False)) == len(model.graph.node)"
        ),
        "two GEMMs and the norm": (
            "[each.kind for each in program.kernels] == ['matmul', 'matmul', 'row_reduction']"
        ),
        "onnx's own evaluator": "Out[4].ok",
        "a call with another compiles again": "[len(each) for each in Out[5]] == [3, 2]",
    },
    "paddle": {
        "shares a kernel with it and with its ReLU": (
            "all('conv2d' in x and 'relu' in x for x in ops_by_kernel(program) if 'norm' in x)"
        ),
        "two rings and a square": "detections[:, 0].tolist() == [1, 1, 2]",
        "an empty image gives no rows": "len(Out[4][0]) == 0",
        "about a hundred primitive ops": (
            "90 < len(pinn._build.capture.listings[0].text.splitlines()) < 110"
        ),
        "saves over two thirds of the launches": "Out[5][1] < Out[5][0] / 3",
        "Finite differences of the first should give the third": (
            "np.allclose(laplacian, estimate, atol=0.05, rtol=0.05)"
        ),
        "whether a pass kept the meaning": "Out[8] < 1e-6",
    },
}
PRINTED = {
    "debugging": "half 1: 128",
    "extending": "It has (cuda, any, float32)",
    "onnx": "Unique: 1 use",
    "colab-and-kaggle": "passed  softmax",
}
"""Text that the prose points to in what the cells print."""
