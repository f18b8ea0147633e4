-- Applying one report: the twin of sync/hub/ledger/settle.go, which gives the reasons.

---@class Report
---@field boot integer
---@field incarnation integer
---@field strict boolean
---@field late boolean
---@field restoring boolean
---@field closing boolean
---@field replayed boolean
---@field idle boolean
---@field barred boolean
---@field routine boolean whether it has only usage, a release and a target to tell
---@field used Tokens
---@field released Tokens
---@field refunded Tokens
---@field acked_used Tokens
---@field acked_released Tokens
---@field acked_refunded Tokens
---@field live Milli
---@field age Micros
---@field window Micros
---@field before Tokens
---@field target Milli
---@field need Tokens
---@field known Milli
---@field known_at Micros
---@field former_count Tokens
---@field former_burst Tokens
---@field held Tokens
---@field held_for Micros
---@field inherited_boot integer
---@field inherited_incarnation integer
---@field inherited Tokens
---@field packed string

---@param r Record
---@param limit Limit
---@return Milli spilled
local function advance(r, limit)
  if now < r.updated then
    if limit.algorithm == TOKEN_BUCKET then
      r.at = now
    end
    r.notice_at = min(r.notice_at, now)
    for _, a in ipairs(r.accounts) do
      a.seen, a.aside_at = min(a.seen, now), min(a.aside_at, now)
    end
  end
  local old_end, rolled = r.at, limit.algorithm == FIXED_WINDOW and now >= r.at
  local refilled = limit.algorithm == TOKEN_BUCKET and now > r.updated and refill(limit, now - r.updated) or 0
  local spilled = max(0, refilled - r.used)
  r.restored, r.gap_used = max(0, r.restored - refilled), max(0, r.gap_used - refilled)
  local before = r.used
  advance_state(r, limit)
  r.notice_level = rearm_notice(limit, before, r.used, r.notice_level)
  if limit.algorithm == FIXED_WINDOW and r.at < window_end(limit) + limit.after then -- a worker that knows no anchors may have set it
    r.at = window_end(limit)
  end
  advance_former(r, limit)
  if r.used == 0 then
    r.spender_boot, r.spender_incarnation, r.restored = 0, 0, limit.period >= QUOTA_PERIOD and r.restored or 0
  end
  local weighing, formerly = r.used, r.former and max(0, r.former.used - r.used) or 0
  for _, a in ipairs(r.accounts) do
    if rolled then
      strand(a)
      if a.held_until < old_end then
        a.held, a.held_until = 0, 0
      end
      a.lease, a.told, a.aside = 0, 0, 0
    end
    if limit.algorithm == SLIDING_WINDOW and now >= a.aside_at + limit.period then
      a.returnable = 0
    end
    a.returnable, a.written_off = min(a.returnable, weighing), min(a.written_off, formerly)
    weighing, formerly = weighing - a.returnable, formerly - a.written_off
  end
  return spilled
end

---Returns how long an inactive account is kept.
---@param limit Limit
---@param used Milli
---@return Micros
local function account_memory(limit, used)
  local keep = GRACE
  if used > 0 then
    keep = keep + limit.period
    if limit.algorithm == TOKEN_BUCKET and limit.count > 0 then
      keep = GRACE + min(mul_div(limit.period, limit.burst, limit.count), MAX_WAIT)
    end
    if limit.calendar then
      keep = keep + limit.period
    end
  end
  return keep
end

---@param r Record
---@param limit Limit
---@param reporter Account?
local function drop_idle_accounts(r, limit, reporter)
  for i = #r.accounts, 1, -1 do
    local a = r.accounts[i]
    if not a.active and holding(a) == 0 and a ~= reporter and now - a.seen > account_memory(limit, r.used) then
      table.remove(r.accounts, i)
    end
  end
end

---@param accounts Account[]
---@return boolean
local function make_room(accounts)
  if #accounts < MAX_ACCOUNTS then
    return true
  end
  local oldest
  for i, a in ipairs(accounts) do
    local gone = not a.active or a.told == 0 and now - a.seen > round.reclaim
    if gone and holding(a) == 0 and (not oldest or a.seen < accounts[oldest].seen) then
      oldest = i
    end
  end
  if oldest then
    table.remove(accounts, oldest)
  end
  return oldest ~= nil
end

---@param r Record
---@param report Report
---@return Account
local function open(r, report)
  local a = new_account(report.boot, report.incarnation, round.region, round.weight)
  a.used, a.released, a.refunded = report.acked_used, report.acked_released, report.acked_refunded
  r.accounts[#r.accounts + 1] = a
  return a
end

---@param report Report
---@return Micros
local function spent_at(report)
  local sent_at = not report.strict and round.sent_at > 0 and round.sent_at < now and round.sent_at or now
  return sent_at > report.age and sent_at - report.age or 0
end

---@param r Record
---@param limit Limit
---@param report Report
---@param a Account
---@param opened boolean
local function charge(r, limit, report, a, opened)
  local fresh, released, refunded
  fresh, a.used = gain(report.used, a.used)
  released, a.released = gain(report.released, a.released)
  refunded, a.refunded = gain(report.refunded, a.refunded)
  a.strict = report.strict

  local taken = hold(r, report, a)
  if a.strict then
    released = released + taken
  end

  local live = report.live
  if limit.algorithm == FIXED_WINDOW and report.window < r.at then
    fresh, refunded, live = 0, 0, 0
  elseif limit.algorithm == FIXED_WINDOW and report.window == r.at then
    fresh = min(fresh, (gain(report.used, report.before)))
  end
  local owed = fresh - settle_aside(r, a, fresh)
  if report.late and (opened or not a.strict and now - a.seen > LEASE_TTL) then
    owed = min(owed, live + refunded)
  end

  local before_reset = r.reset_at > 0 and round.sent_at > 0 and round.sent_at - report.age < r.reset_at
  if owed > 0 and not before_reset then
    spend(r, limit, spent_at(report), owed)
    note_spender(r, a.boot, a.incarnation)
  end
  if refunded > 0 then
    refund(r, min(refunded, r.used - min(live, owed)))
    r.refunded_at = now
  end
  if a.active or not report.replayed then
    a.lease = min(max(a.lease - owed - released, -MAX_USED), MAX_USED)
    a.told = min(max(a.told - owed - released, 0), MAX_USED)
  end
end

---@param key string
---@param stored string|false
---@param limit Limit
---@param report Report
---@return string answer
local function settle(key, stored, limit, report)
  local r = read_record(stored)
  local created, a = r.born == 0, find_account(r, report.boot, report.incarnation)
  if created and report.barred then
    return unsettled(REFUSED)
  end
  if a and not report.replayed and round.seq <= a.seq then
    return unsettled(SKIPPED)
  elseif not a and not created and limit.period >= RETIRING_PERIOD and round.beat_at ~= 0 and now - round.beat_at > RETIRE_AFTER then
    return unsettled(SKIPPED)
  elseif not a and not make_room(r.accounts) then
    return unsettled(FAILED)
  end
  local count, burst = limit.count, limit.burst
  if created then
    r.born, r.count, r.burst = now, count, burst
  end
  limit.count, limit.burst = r.count, r.burst
  local spilled = advance(r, limit)
  if not created then
    note_gap(r, limit)
  end
  drop_idle_accounts(r, limit, a)

  local opened = not a
  a = a or open(r, report)
  r.unnoticed = r.unnoticed or burst < max(r.burst, a.burst)
  if report.idle or report.replayed then
    enforce_tightest(r, limit, a)
  else
    enforce_tightest(r, limit, a, count, burst)
  end
  local before, loosest_count, loosest_burst = r.used, loosest(r, report, count, burst)
  restore(r, limit, report, a, opened)
  charge(r, limit, report, a, opened)
  if not report.replayed then
    a.seq, a.seen, a.active, a.idle = round.seq, now, true, report.idle
    if not a.strict and round.held_up then
      a.seen = round.sent_at
    end
    a.region, a.weight, a.count, a.burst, a.replayed_at = round.region, round.weight, count, burst, 0
    a.target, a.need, a.told = report.target, report.need * ONE, a.strict and a.told or 0
  else
    a.replayed_at, a.active = now, a.active or a.told > 0
  end
  if report.closing then
    deactivate(a)
  end
  attend_to_silent(r, limit, spilled)
  excuse(r, limit, before, { count = count, burst = burst }, loosest_count, loosest_burst)
  rebalance(r, limit, a, report.replayed)
  r.updated = now
  local notify, report_in = announce(r, limit, a, min(burst, r.burst))
  return settled(save_record(key, r), notify, report_in, created) -- last, as Redis does not undo a script that fails
end

