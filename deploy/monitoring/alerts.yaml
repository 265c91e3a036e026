# Prometheus alert rules. They expect every process's admin port to be scraped as the job `sapwood`.
groups:
  - name: sapwood
    rules:
      - alert: SapwoodDown
        expr: up{job="sapwood"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          action: >-
            Read its log, and see whether it was killed for lack of memory. If it runs, check that
            Prometheus can reach its admin port.

      - alert: SapwoodAbsent
        expr: absent(up{job="sapwood"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No Sapwood process is scraped, so no other alert can fire"
          action: >-
            Start the processes, or scrape their admin ports under the job name sapwood.

      - alert: SapwoodChainHalted
        expr: max by (chain) (sapwood_chain_halted) == 1
        labels: { severity: critical }
        annotations:
          summary: "Chain {{ $labels.chain }} halted on a reorg below its finalized block"
          action: >-
            `sapwood status` names both hashes. Find out why the upstreams changed branch. Only if
            theirs is the right one, run `sapwood admin recover`.

      - alert: SapwoodChainNotServed
        # Only a gateway exports its subscribers.
        expr: sapwood_chain_ready == 0 and sapwood_gateway_subscribers unless sapwood_chain_halted == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} cannot serve chain {{ $labels.chain }}"
          action: >-
            Run `sapwood status` against it, and restore its way to a backend.

      - alert: SapwoodRoleNotReady
        expr: sapwood_chain_ready == 0 unless sapwood_gateway_subscribers unless sapwood_chain_halted == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready for chain {{ $labels.chain }}"
          action: >-
            Run `sapwood status` against it. A query node may still be catching up. If its chain is
            not executed, remove the node.

      - alert: SapwoodChainDegraded
        expr: sapwood_chain_degraded == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} serves chain {{ $labels.chain }} with problems"
          action: >-
            `sapwood status` lists them. Restore the backend, role or store that it names. Streams
            pause while the publisher, the checker, etcd, Kafka or S3 is lost.

      - alert: SapwoodHeadStalled
        expr: changes(sapwood_chain_height{block="latest"}[3m]) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has seen no new block of chain {{ $labels.chain }} for five minutes"
          action: >-
            Compare the backends' heights with a source of your own. Repair those that have stopped,
            or add one that has not. Silence this for a chain that makes blocks only on demand.

      - alert: SapwoodConfirmationStalled
        expr: max by (chain) (changes(sapwood_chain_height{block="confirmed"}[2m])) == 0 and max by (chain) (changes(sapwood_backend_height[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Chain {{ $labels.chain }} grows, but no block is confirmed and streams are paused"
          action: >-
            Run `sapwood status` against the publisher and the checker. Check etcd, Kafka and S3,
            and then whether enough backends agree for a quorum.

      - alert: SapwoodFinalityStalled
        expr: max by (chain) (changes(sapwood_chain_height{block="finalized"}[30m])) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Chain {{ $labels.chain }} has finalized nothing for an hour"
          action: >-
            Ask the upstreams for their `finalized` block, and check their consensus clients. Until
            it moves, no segment is sealed and nothing is pruned, so watch the disks.

      - alert: SapwoodBackendDown
        expr: max by (chain, backend) (sapwood_backend_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No process gets answers from {{ $labels.backend }} on chain {{ $labels.chain }}"
          action: >-
            Repair it, or take it out of the settings and run `sapwood admin reload`.

      - alert: SapwoodCallsFailing
        expr: sum by (chain) (rate(sapwood_gateway_errors_total{code=~"-32002|-32603"}[5m])) / sum by (chain) (rate(sapwood_gateway_call_seconds_count[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of calls on chain {{ $labels.chain }} find no backend that answers"
          action: >-
            See which backends fail on the dashboard, and repair them or add a `--fallback`.
            `--log-errors` logs each failed call.

      - alert: SapwoodBackendOverloaded
        expr: sum by (chain, backend) (rate(sapwood_gateway_backend_shed_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls for {{ $labels.backend }} on chain {{ $labels.chain }} are being shed"
          action: >-
            Add a backend, limit the clients' rates, or raise `--max-backend-calls` if it has room.

      - alert: SapwoodExecutionFailing
        expr: increase(sapwood_publisher_blocks_without_diff_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The publisher failed to execute blocks of chain {{ $labels.chain }}"
          action: >-
            The upstreams take the query nodes' load meanwhile. `sapwood status` says why. At a fork
            that this build does not know, upgrade Sapwood.

      - alert: SapwoodIndexStalled
        expr: changes(sapwood_index_height[10m]) == 0 and on (chain) max by (chain) (changes(sapwood_chain_height{block="confirmed"}[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The indexer {{ $labels.instance }} does not follow chain {{ $labels.chain }}"
          action: >-
            Run `sapwood status` against it. Check its disk, its gateway, and that a node gives
            whole logs. Meanwhile `eth_getLogs` goes to the nodes.

      - alert: SapwoodBackendRefused
        expr: sapwood_problems > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a problem outside any chain, such as a backend that it cannot use"
          action: >-
            `sapwood status` names it. Correct the URL or the chain id, and run `sapwood admin
            reload`.
