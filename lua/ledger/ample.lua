-- A short path for a FULL record of any algorithm, mode and number of homes, when the bucket covers every
-- home's target. Each lease is then its target, so there is nothing to share out, and one pass rewrites the
-- accounts with no table for any. Like solo.lua it must give the very same answer as settle(), and leaves
-- to that whatever is out of the ordinary. The fields are those of pack_full.

local pack_values, unpack_values = cmsgpack.pack, cmsgpack.unpack_limit

-- MessagePack starts a list of up to 15 with SHORT_LIST plus its length, and a longer one with three bytes that end in its length.
local SHORT_LIST = 0x90
local FIELDS_BEFORE_ACCOUNTS, FIELDS_BEFORE_SILENCE, FIELDS_TO_IDLE = 17, 7, 22
-- The start of an account that ends before or after `idle`, and the end of the commonest.
local BUSY_START, IDLE_START, BUSY_END = '\220\0\21', '\220\0\22', pack_values(0, 0, 0, 0)
-- The end of a record with no reset, change of limit, gap or end of holds.
local RECORD_END = pack_values(0, false, false, false, false)

---Returns how many bytes MessagePack takes for a span.
---@param span Micros at least 0
---@return integer
local function packed_size(span)
  return span < 2 ^ 7 and 1 or span < 2 ^ 8 and 2 or span < 2 ^ 16 and 3 or span < 2 ^ 32 and 5 or 9
end

---Books the report in its account, and brings the others up to now. It returns no `owed` if the report is for settle().
---@param stored string
---@param offset integer where the first account starts
---@param homes integer
---@param elapsed Micros since the record's last change
---@param used Milli
---@param limit Limit
---@param report Report
---@return string? accounts, Milli? owed, Milli leased, Milli told, integer first_boot, integer first_incarnation
local function rewrite_accounts(stored, offset, homes, elapsed, used, limit, report)
  local accounts, owed, all_leased, all_told, first_boot, first_incarnation = '', nil, 0, 0, nil, nil
  for _ = 1, homes do
    local fields = byte(stored, offset + 3)
    local next_offset, boot, incarnation, region, weight, strict, active, seq, silence, charged, released, refunded, own_count, own_burst,
      lease, target, need, told, credit, aside, returnable, aside_at, idle = unpack_values(stored, fields, offset + 3)
    if fields > FIELDS_TO_IDLE or own_count or own_burst or refunded + aside + returnable > 0 or credit ~= 0 then
      return nil
    elseif not first_boot then
      first_boot, first_incarnation = boot, incarnation
    end

    local changed = true
    if boot == report.boot and incarnation == report.incarnation then
      local total, all_released = report.used, report.released
      if round.seq <= seq or report.acked_used > charged or charged > total or report.acked_released > released or released > all_released
        or total + all_released >= PLAIN_TOTAL or limit.algorithm == FIXED_WINDOW and report.before > charged then
        return nil
      end
      owed, target, strict = (total - charged) * ONE, report.target, report.strict
      told = strict and max(told - owed - (all_released - released) * ONE, target - target % ONE) or 0
      lease, need, charged, released = told > target and told or target, report.need * ONE, total, all_released
      region, weight, active, seq, silence, idle = round.region, round.weight, true, round.seq, 0, report.idle
      if strict and need > lease then
        return nil
      end
    elseif silence < 0 or lease ~= (strict and told > target and told or target) then
      return nil
    else
      local silent_for = silence + elapsed
      changed = active and silent_for > LEASE_TTL
      if changed and told > 0 or silent_for > SILENT_AFTER and (active and not strict and target > 0 and cut_off(silent_for, region)
        or not active and silent_for > account_memory(limit, used)) then
        return nil -- it is to be charged for its silence, or dropped
      elseif changed then
        active, lease, target, need, silence = false, 0, 0, 0, silent_for
      end
    end

    if changed then
      local ending = idle and pack_values(0, 0, 0, aside_at, true) or aside_at > 0 and pack_values(0, 0, 0, aside_at) or BUSY_END
      accounts = accounts .. (idle and IDLE_START or BUSY_START) .. pack_values(boot, incarnation, region, weight, strict, active, seq,
        silence, charged, released, 0, false, false, lease, target, need, told) .. ending
    else -- copying is cheaper than packing
      local before = unpack_values(stored, FIELDS_BEFORE_SILENCE, offset + 3)
      accounts = accounts .. sub(stored, offset + 1, before) .. pack_values(silence + elapsed) .. sub(stored, before + packed_size(silence) + 1, next_offset)
    end
    offset, all_leased, all_told = next_offset, all_leased + lease, all_told + told
  end
  if sub(stored, offset + 1) ~= RECORD_END then
    return nil
  end
  return accounts, owed, all_leased, all_told, first_boot, first_incarnation
end

---@param key string
---@param stored string in the form FULL
---@param limit Limit
---@param report Report
---@return string? answer nil if the report is for settle(), in which case nothing has changed
local function settle_ample(key, stored, limit, report)
  if not report.routine or report.late or round.held_up then
    return nil
  end
  local offset, _, updated, used, at, carry, log, count, burst, age, life, spender_boot, spender_incarnation,
    refunded_at, restored, notice_at, notice_level, unnoticed = unpack_values(stored, FIELDS_BEFORE_ACCOUNTS)
  local homes, elapsed, algorithm, period = byte(stored, offset + 1) - SHORT_LIST, now - updated, limit.algorithm, limit.period
  if homes > 15 or count ~= limit.count or burst ~= limit.burst or count == 0 or elapsed < 0 or elapsed >= life or refunded_at + restored > 0
    or updated < round.since and period >= QUOTA_PERIOD or report.known > 0 and (report.known_at < updated - age or report.known_at > updated) then
    return nil
  elseif algorithm == TOKEN_BUCKET then
    if at or homes == 1 and not report.strict and not report.idle then -- the latter may become SOLO
      return nil
    end
    used, carry = drain(used, carry, elapsed, count, period)
  elseif algorithm == FIXED_WINDOW then
    if at ~= report.window or at ~= window_end(limit) then
      return nil
    end
  elseif log[1] and log[1] + period <= now then
    local window = { used = used, log = log }
    advance_state(window, limit)
    used, log, notice_level = window.used, window.log, rearm_notice(limit, used, window.used, notice_level)
  end

  local accounts, owed, all_leased, told, first_boot, first_incarnation = rewrite_accounts(stored, offset + 1, homes, elapsed, used, limit, report)
  if not owed or used + owed + all_leased > burst * ONE then
    return nil
  end
  spender_boot, spender_incarnation = used == 0 and 0 or spender_boot or first_boot, used == 0 and 0 or spender_incarnation or first_incarnation
  if owed > 0 then
    local alone = spender_boot == 0 or spender_boot == report.boot and spender_incarnation == report.incarnation
    used, unnoticed, spender_boot, spender_incarnation = used + owed, true, alone and report.boot or SEVERAL, alone and report.incarnation or 0
    if algorithm == SLIDING_WINDOW then
      log_spending(log, limit, spent_at(report), owed)
    end
  end

  local notify, report_in = false, 0
  if not report.strict then
    notify, report_in, notice_at, notice_level = notice(burst * ONE - used, burst, notice_at, notice_level, unnoticed)
  end
  local full_in = 0 -- with all that strict homes were told spent, as in prolong()
  if algorithm == TOKEN_BUCKET then
    full_in = until_drained(used, carry, count, period) + (told > 0 and min(mul_div(period, told, count * ONE), MAX_WAIT) or 0)
  elseif used + told > 0 then
    full_in = algorithm == FIXED_WINDOW and at - now or told > 0 and period or max(0, log[#log - 1] + period - now)
  end
  life = max(life - elapsed, full_in + (homes > 1 and SHARED_GRACE or GRACE))

  stored = pack_values(FULL, now, used, at, carry, log, count, burst, age + elapsed, life,
    spender_boot ~= first_boot and spender_boot, spender_incarnation ~= first_incarnation and spender_incarnation,
    0, 0, notice_at, notice_level, unnoticed and not notify) .. char(SHORT_LIST + homes) .. accounts .. RECORD_END
  store(key, stored, now + life)
  return settled(stored, notify, report_in, false)
end

