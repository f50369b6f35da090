name: Measure and publish
on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
  # A merged submission is shown in the queue at once.
  push:
    branches: ['@BRANCH@']
permissions: {}
jobs:
  measure:
    if: github.event_name != 'push' && github.ref_name == '@BRANCH@'
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    # Only one at a time: each takes what the last left open for dead.
    concurrency:
      group: measure
      cancel-in-progress: false
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }}
          fetch-depth: 0
      - uses: ./.github/actions/sealrun
        with:
          signing-key: ${{ secrets.SEALRUN_SIGNING_KEY }}
          pool-key: ${{ secrets.SEALRUN_POOL_KEY }}
      - name: Accept what was merged
        run: sealrun collect
      - name: Reap what the last job left, and measure the queue
        if: ${{ !cancelled() }}
        # Stopped in time to shred and release. The next job goes on.
        run: timeout --foreground --signal=INT --kill-after=15m 320m sealrun campaign --unattended
        env:
@SECRETS@
      - name: Release whatever is left
        if: always()
        run: sealrun reap
        env:
@SECRETS@
      - name: Commit the evidence
        if: always()
        run: sealrun sync
  publish:
    needs: measure
    if: always() && github.ref_name == '@BRANCH@'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    concurrency:
      group: publish
      cancel-in-progress: false
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }}
          fetch-depth: 0
      - uses: ./.github/actions/sealrun
        with:
          signing-key: ${{ secrets.SEALRUN_SIGNING_KEY }}
          pool-key: ${{ secrets.SEALRUN_POOL_KEY }}
      - name: Write the site
        # With status 1 it may have left a damaged run out, which the measuring job's audit reports.
        run: sealrun site --out site || { [ $? = 1 ] && [ -f site/index.html ]; }
      - name: Commit the record of it, before anyone sees its head
        run: sealrun sync
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
