-- Putting back lost data: the twin of sync/hub/ledger/restore.go, which gives the reasons.

local REPORT_SIZE, BOOKING_SIZE = 33 * 8, 3 * 8

---@param r Record
---@param limit Limit
local function note_gap(r, limit)
  if limit.period >= QUOTA_PERIOD and r.updated < round.since then
    r.gap_from, r.gap_to, r.gap_used = r.updated, round.since, max(r.used, r.former and r.former.used or 0)
    for _, a in ipairs(r.accounts) do
      a.restored = a.used
    end
  end
end

---@param r Record
---@param packed string a report
---@param adds boolean
---@return Milli again
local function take_bookings(r, packed, adds)
  local again = 0
  for offset = REPORT_SIZE + 1, #packed, BOOKING_SIZE do
    local boot, incarnation, used = struct.unpack('<ddd', packed, offset)
    local other = find_account(r, boot, incarnation)
    if other then
      local before, unbooked, included = other.used, nil, 0
      unbooked, other.used = gain(used, other.used)
      other.restored, other.replayed_at = (other.restored + other.used - before) % WRAP, unbooked > 0 and now or other.replayed_at
      local spent = min(unbooked, other.told)
      other.lease, other.told = other.lease - spent, other.told - spent
      if adds then
        included, other.restored = gain(used, other.restored)
      end
      again = min(again + included, MAX_USED)
    elseif #r.accounts < MAX_ACCOUNTS then
      other = new_account(boot, incarnation, '', 0)
      other.used, other.restored, other.replayed_at, r.accounts[#r.accounts + 1] = used, used, now, other
    end
  end
  return again
end

---@param r Record
---@param limit Limit
---@param report Report
---@param a Account
---@param opened boolean
local function restore(r, limit, report, a, opened)
  local before, missed, _ = a.used, nil, nil
  missed, a.used = gain(report.acked_used, a.used)
  _, a.released = gain(report.acked_released, a.released)
  _, a.refunded = gain(report.acked_refunded, a.refunded)
  if limit.period >= QUOTA_PERIOD then
    a.restored = opened and a.used or (a.restored + a.used - before) % WRAP
  end
  if report.known_at <= r.reset_at or limit.algorithm == FIXED_WINDOW and report.window ~= r.at then
    return
  end
  local behind = missed > 0 or opened and report.acked_used ~= 0 and limit.period < RETIRING_PERIOD
  local doubted = report.restoring and report.known_at <= round.since
  local lost, adds = 0, true
  if report.known_at < r.born then
    lost, r.restored = report.known - max(r.restored, r.gap_used), max(r.restored, report.known)
  elseif r.gap_from < report.known_at and report.known_at < r.gap_to then
    lost = report.known - r.gap_used
  elseif r.refunded_at <= report.known_at and (behind or doubted or r.updated < report.known_at) then
    lost, adds = report.known - max(r.used, r.former and r.former.used or 0), false
  end
  if lost <= 0 then
    return
  end
  r.gap_used = report.known_at < r.gap_to and min(r.gap_used + lost, MAX_USED) or r.gap_used
  if limit.period >= QUOTA_PERIOD and adds then
    local again
    again, a.restored = gain(report.acked_used, a.restored)
    lost = lost - again
  end
  if limit.period >= QUOTA_PERIOD then
    lost = lost - take_bookings(r, report.packed, adds)
  end
  if lost > 0 then
    spend(r, limit, min(report.known_at, now), lost)
    note_spender(r, SEVERAL, 0)
  end
end

