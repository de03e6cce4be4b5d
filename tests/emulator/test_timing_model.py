"""Everything happens at the worst moment that hardware would allow."""

POISON = -1


def test_shared_memory_starts_poisoned_in_every_block(snippets):
    body = "data[block] = load_shared<int>(shared + 9); shared[9] = 5;"
    assert snippets.run(body, blocks=3)[:3] == [POISON] * 3


def test_threads_and_blocks_run_in_either_order(both_orders):
    body = "data[1 + data[0]++] = 100 * block + thread;"
    order = [100 * block + thread for block in range(2) for thread in range(40)]
    forward, reverse = (snippets.run(body, threads=40, blocks=2)[1:81] for snippets in both_orders)
    assert forward == order
    assert reverse == order[::-1]


def test_a_missing_barrier_shows_in_one_order_or_the_other(both_orders):
    body = "shared[thread] = 7; {} if (thread == 0) data[0] = shared[63];"
    assert [snippets.run(body.format(""), 64)[0] for snippets in both_orders] == [POISON, 7]
    assert [snippets.run(body.format("sync_block();"), 64)[0] for snippets in both_orders] == [7, 7]


def test_a_barrier_does_not_wait_for_threads_that_have_exited(snippets):
    body = "if (thread >= 32) return; shared[thread] = 3; sync_block(); data[thread] = shared[0];"
    assert snippets.run(body, 96)[:33] == [3] * 32 + [32]


def test_shuffle_and_election(snippets):
    body = "data[thread] = shuffle_xor(thread, 5) + 1000 * elect_one();"
    assert snippets.run(body, 64)[:64] == [(i ^ 5) + 1000 * (i % 32 == 0) for i in range(64)]


def test_a_copy_is_poison_from_its_issue_to_the_wait_that_covers_it(snippets):
    body = """
      shared[0] = shared[1] = shared[2] = 5;
      const auto report = [&](int row) {
        for (int i = 0; i < 3; ++i) data[3 * row + i] = shared[i];
      };
      for (int i = 0; i < 3; ++i) {
        cp_async<4, Cache::all>(shared + i, data + 100 + i);
        if (i < 2) cp_async_commit_group();
      }
      cp_async_wait_group<2>(); report(0);
      cp_async_wait_group<1>(); report(1);
      cp_async_wait_group<0>(); report(2);
      cp_async_wait_all(); report(3);"""
    assert snippets.run(body)[:12] == [
        *(POISON, POISON, POISON),
        *(100, POISON, POISON),
        *(100, 101, POISON),
        *(100, 101, 102),
    ]


def test_neither_a_barrier_nor_another_threads_wait_lands_a_copy(snippets):
    body = """
      if (thread == 0) cp_async<4, Cache::all>(shared, data + 100);
      sync_block();
      if (thread == 1) { cp_async_wait_all(); data[0] = shared[0]; }"""
    assert snippets.run(body, 2)[0] == POISON


def test_a_tma_load_is_poison_until_its_barrier_is_waited_for(snippets):
    body = """
      mbarrier_init(barrier, 1);
      shared[0] = 5;
      mbarrier_arrive_expecting(barrier, 128);
      tma_load(shared, map, {4, 2}, barrier);
      mbarrier_wait(barrier, 1);
      data[0] = shared[0];
      mbarrier_wait(barrier, 0);
      data[1] = shared[0];"""
    assert snippets.run(body)[:2] == [POISON, 2 * 32 + 4]


def test_a_barrier_that_is_found_full_has_its_load_landed(snippets):
    body = """
      mbarrier_init(barrier, 1);
      data[0] = mbarrier_test(barrier, 0);
      mbarrier_arrive_expecting(barrier, 128);
      tma_load(shared, map, {4, 2}, barrier);
      data[1] = mbarrier_test(barrier, 0);
      data[2] = shared[0];"""
    assert snippets.run(body)[:3] == [0, 1, 2 * 32 + 4]


def test_a_tma_store_writes_at_its_wait(snippets):
    body = """
      shared[0] = 5;
      tma_store(map, {0, 4}, shared);
      tma_store_commit();
      tma_store_wait<1>();
      data[0] = data[128];
      tma_store_wait<0>();
      data[1] = data[128];"""
    assert snippets.run(body)[:2] == [128, 5]


def test_wgmma_reads_and_sums_at_its_wait(snippets):
    body = """
      uint32 d[8] = {1000};
      wgmma_fence();
      wgmma<int8, int8, 16, false, false>(d, descriptor, descriptor, true);
      wgmma_commit();
      wgmma_wait<1>();
      data[thread] = d[0];
      for (int i = thread; i < 2048; i += 128) shared[i] = 0x02020202;
      wgmma_wait<0>();
      data[128 + thread] = d[0];"""
    assert snippets.run(body, 128)[:256] == [1000] * 128 + [1000 + 32 * 2 * 2] * 128


def test_a_thread_freed_by_an_arrival_runs_before_the_one_that_freed_it(snippets):
    body = """
      if (thread == 0) mbarrier_init(barrier, 1), shared[0] = 5;
      sync_block();
      if (thread == 0) { mbarrier_arrive(barrier); data[0] = shared[0]; }
      if (thread == 32) { mbarrier_wait(barrier, 0); shared[0] = 6; }"""
    assert snippets.run(body, 64)[0] == 6
