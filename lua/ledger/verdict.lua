-- The answer to a report: the twin of announce in sync/hub/ledger/verdict.go, which gives the reasons.
--
-- An answer is the record as it was stored, from which the worker works out the verdict. Whatever else there is to
-- say comes first, as a note: a zero byte and the status, then the doubles of settled() or the cause of a failure.

local SKIPPED, SETTLED, FAILED, REFUSED = 0, 1, 2, 3
local AMPLE, LOW, EMPTY = 0, 1, 2
local NOTICE_EVERY, REFUND_NOTICE_EVERY = SECOND, 250000

---@param status integer
---@return string answer
local function unsettled(status)
  return struct.pack('<Bd', 0, status)
end

---@param stored string
---@param notify boolean
---@param report_in Micros
---@param created boolean
---@return string answer
local function settled(stored, notify, report_in, created)
  if notify or created or report_in > 0 then
    return struct.pack('<Bdddd', 0, SETTLED, notify and 1 or 0, report_in, created and 1 or 0) .. stored
  end
  return stored
end

---@param left Milli
---@param burst Tokens
---@param last_at Micros
---@param last_level integer
---@param unnoticed boolean
---@return boolean notify, Micros due_in, Micros notice_at, integer notice_level
local function notice(left, burst, last_at, last_level, unnoticed)
  local reached = AMPLE
  if left < ONE then
    reached = EMPTY
  elseif 2 * (left - left % ONE) <= burst * ONE then
    reached = LOW
  end
  local due_in = last_at + NOTICE_EVERY - now
  if reached == AMPLE or not unnoticed then
    return false, 0, last_at, due_in <= 0 and reached < last_level and reached or last_level
  elseif reached <= last_level and due_in > 0 then
    return false, due_in, last_at, last_level
  end
  return true, 0, now, reached
end

---@param limit Limit
---@param before Milli
---@param used Milli
---@param level integer
---@return integer notice_level
local function rearm_notice(limit, before, used, level)
  return limit.algorithm == SLIDING_WINDOW and limit.period >= 60 * SECOND and used < before and min(level, LOW) or level
end

---@param r Record
---@return boolean notify, Micros due_in
local function notice_refund(r)
  local due_in = r.notice_at + REFUND_NOTICE_EVERY - now
  if due_in > 0 then
    return false, due_in
  end
  r.notice_at = now
  return true, 0
end

---@param r Record
---@param limit Limit
---@param told Milli
---@param held_until Micros
local function prolong(r, limit, told, held_until)
  local full_in = until_full(r, limit)
  if told > 0 then
    if limit.algorithm == FIXED_WINDOW then
      full_in = r.at - now
    elseif limit.algorithm == SLIDING_WINDOW then
      full_in = limit.period
    elseif limit.count > 0 then
      full_in = full_in + min(mul_div(limit.period, told, limit.count * ONE), MAX_WAIT)
    end
  end
  if limit.algorithm == FIXED_WINDOW and held_until >= r.at then
    full_in = full_in + limit.period
  end
  r.expires = max(r.expires, max(now, held_until) + full_in + (#r.accounts > 1 and SHARED_GRACE or GRACE))
end

---Sets the record's expiry, and decides on a notice.
---@param r Record
---@param limit Limit
---@param reporter Account
---@param burst Tokens
---@return boolean notify, Micros report_in
local function announce(r, limit, reporter, burst)
  local told, known_elsewhere = 0, r.notice_at ~= 0 or limit.period >= QUOTA_PERIOD and not reporter.strict
  for _, a in ipairs(r.accounts) do
    told, known_elsewhere = told + a.told, known_elsewhere or a.region ~= reporter.region
  end
  local notify, report_in = false, 0
  local held, held_until = held_in(r)
  if not reporter.strict or held > 0 then
    notify, report_in, r.notice_at, r.notice_level = notice(burst * ONE - r.used - held, burst, r.notice_at, r.notice_level, r.unnoticed)
    r.unnoticed = r.unnoticed and not notify
  end
  r.freed = r.freed and known_elsewhere and not notify
  if known_elsewhere and r.refunded_at > r.notice_at or r.freed then
    notify, report_in = notice_refund(r)
  end
  r.freed = r.freed and not notify
  prolong(r, limit, min(told + held, MAX_USED), held_until)
  return notify, report_in
end

